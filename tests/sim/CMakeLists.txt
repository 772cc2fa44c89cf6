find_package(GTest REQUIRED)

file(GLOB parts CONFIGURE_DEPENDS *.cpp world/*.cpp)
list(FILTER parts EXCLUDE REGEX "/main\\.cpp$")
add_library(berth_sim STATIC EXCLUDE_FROM_ALL ${parts})
target_include_directories(berth_sim PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(berth_sim PUBLIC berth_control)

add_executable(berth-sim EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(berth-sim PRIVATE berth_sim)

file(GLOB scenarios CONFIGURE_DEPENDS scenarios/*.cpp)
add_executable(berth-sim-scenarios EXCLUDE_FROM_ALL ${scenarios})
target_link_libraries(berth-sim-scenarios PRIVATE berth_sim GTest::gtest_main)

find_package(GTest REQUIRED CONFIG)
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(berth-unit-tests ${tests} ../../src/guest/accounts.cpp ../../src/guest/output_log.cpp)
target_link_libraries(berth-unit-tests PRIVATE berth_cli GTest::gtest_main)

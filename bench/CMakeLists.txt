add_executable(berth-simulated-workers EXCLUDE_FROM_ALL simulated_workers.cpp)
target_link_libraries(berth-simulated-workers PRIVATE berth_cluster)

add_library(pumice_session OBJECT session.cpp)
target_link_libraries(pumice_session PUBLIC pumice_engine pumice_fmt)

add_executable(pumice_runner runner.cpp runner_print.cpp)
target_link_libraries(pumice_runner PRIVATE pumice_session)
set_target_properties(pumice_runner PROPERTIES OUTPUT_NAME pumice-runner RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(pumice_cli commands.cpp main.cpp timing.cpp)
target_link_libraries(pumice_cli PRIVATE pumice_session pumice_cli11 pumice_json)
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(WIN32)
  target_sources(pumice_runner PRIVATE utf8.rc)
  target_sources(pumice_cli PRIVATE utf8.rc)
endif()
if(NOT MSVC)
  # Parsing flags and printing take no time, but optimising their templates does.
  set_source_files_properties(main.cpp commands.cpp runner.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()

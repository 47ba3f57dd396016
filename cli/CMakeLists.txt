add_executable(pumice_cli commands.cpp main.cpp session.cpp timing.cpp)
target_link_libraries(pumice_cli PRIVATE pumice CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT MSVC)
  # Parsing flags and printing take no time, but optimising their templates does.
  set_source_files_properties(main.cpp commands.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()

# ExecuTorch's interface is C++ and changes with each release, so this is built against the wheel that will load it.
find_package(Python 3.10 COMPONENTS Interpreter)
if(NOT PUMICE_EXECUTORCH_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -I -c "import executorch; print(executorch.__path__[0])"
                  OUTPUT_VARIABLE PUMICE_EXECUTORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
# Before 1.5 the runtime is a part of the Python extension.
file(GLOB runtime ${PUMICE_EXECUTORCH_DIR}/lib/libexecutorch.so)
if(NOT runtime)
  file(GLOB runtime ${PUMICE_EXECUTORCH_DIR}/extension/pybindings/_portable_lib*.so)
endif()
if(NOT runtime)
  message(FATAL_ERROR "ExecuTorch's wheel is not installed for ${Python_EXECUTABLE}; install it, or set "
                      "PUMICE_EXECUTORCH_DIR to its folder")
endif()
option(PUMICE_EXECUTORCH_AS_VULKAN "Register as VulkanBackend too, and so serve existing files" ON)

add_library(pumice_executorch SHARED backend.cpp)
set(headers ${PUMICE_EXECUTORCH_DIR}/include)
target_include_directories(pumice_executorch SYSTEM PRIVATE ${headers}
                           ${headers}/executorch/runtime/core/portable_type/c10)
target_compile_definitions(pumice_executorch PRIVATE C10_USING_CUSTOM_GENERATED_MACROS
                           PUMICE_AS_VULKAN=$<BOOL:${PUMICE_EXECUTORCH_AS_VULKAN}>)
target_link_libraries(pumice_executorch PRIVATE pumice ${runtime})
target_link_options(pumice_executorch PRIVATE LINKER:--gc-sections,--exclude-libs,ALL)
set_target_properties(pumice_executorch PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/pumice)
install(TARGETS pumice_executorch LIBRARY DESTINATION pumice COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS pumice_executorch)
if(TARGET pumice_python)
  add_dependencies(pumice_python pumice_executorch)
endif()

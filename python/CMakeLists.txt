find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The stable ABI is used where the wheel asks for it, which is from Python 3.12. Python.h then leaves out stdio.h, which
# nanobind 3.1 counts on, and libc++ does not bring it in either.
if(SKBUILD_SABI_COMPONENT)
  add_compile_options("SHELL:-include stdio.h")
endif()
nanobind_add_module(pumice_python STABLE_ABI NB_SUPPRESS_WARNINGS native.cpp)
target_link_libraries(pumice_python PRIVATE pumice_engine)

# <build>/python on PYTHONPATH works as the installed package does, and follows edits to the Python source.
set(package ${CMAKE_CURRENT_BINARY_DIR}/pumice)
set_target_properties(pumice_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(pumice_python pumice_cli pumice_runner)
file(MAKE_DIRECTORY ${package}/bin)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/pumice pumice/*.py)
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pumice/${source} ${package}/${source} SYMBOLIC COPY_ON_ERROR)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/pumice ${package}/bin/pumice SYMBOLIC RESULT ignored)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/pumice-runner ${package}/bin/pumice-runner SYMBOLIC RESULT ignored)
file(WRITE ${package}.dist-info/METADATA "Metadata-Version: 2.1\nName: pumice\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package}.dist-info/entry_points.txt "[torch_dynamo_backends]\npumice = pumice.backend:compile_graph\n")

# What a wheel holds beside the Python source.
install(TARGETS pumice_python LIBRARY DESTINATION pumice COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS pumice_cli pumice_runner RUNTIME DESTINATION pumice/bin COMPONENT wheel EXCLUDE_FROM_ALL)

# The static library `pumice` and the shared `pumice_shared`, made of the same objects.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
if(NOT PUMICE_READS_ONNX)
  list(FILTER library_sources EXCLUDE REGEX "/src/(aten|formats)/onnx/")
endif()
if(NOT (PUMICE_READS_PT2 OR PUMICE_READS_PTE OR PUMICE_READS_ONNX))
  # A packed file is lowered already.
  file(GLOB_RECURSE lowerings src/aten/*.cpp)
  list(FILTER lowerings EXCLUDE REGEX "/src/aten/(import|ops_refused|size_names).cpp$")
  list(REMOVE_ITEM library_sources ${lowerings})
endif()
add_library(pumice STATIC ${library_sources})
add_library(pumice_shared SHARED $<TARGET_OBJECTS:pumice>)

set_target_properties(pumice PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_definitions(pumice PRIVATE PUMICE_BUILDING_LIBRARY)
set_source_files_properties(src/engine/api/model.cpp PROPERTIES COMPILE_DEFINITIONS PUMICE_VERSION="${PROJECT_VERSION}")
target_include_directories(pumice PRIVATE src)
target_link_libraries(pumice PRIVATE "$<BUILD_INTERFACE:pumice_fmt;pumice_json;pumice_vulkan;pumice_spirv;pumice_schemas;pumice_xxhash>")

# A front end that is left out is not referred to, so the linker drops it.
foreach(format PT2 PTE XNNPACK ONNX)
  set(reads_${format} $<BOOL:${PUMICE_READS_${format}}>)
endforeach()
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/schemas/front_ends.h CONTENT "#pragma once
namespace pumice {
constexpr bool reads_pt2 = ${reads_PT2}, reads_pte = ${reads_PTE}, reads_onnx = ${reads_ONNX};
constexpr bool reads_xnnpack = reads_pte && ${reads_XNNPACK};
}
")
if(PUMICE_READS_ONNX)
  target_link_libraries(pumice PRIVATE $<BUILD_INTERFACE:pumice_protozero>)
endif()

# Parsing these is a third of the time that a file takes to compile.
set(pumice_common_headers <algorithm> <array> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional> <set> <span>
                          <string> <unordered_map> <variant> <vector>)
target_precompile_headers(pumice PRIVATE ${pumice_common_headers} <fmt/core.h>)
set_source_files_properties(src/base/fmt.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

if(NOT MSVC)
  # Most of the code runs once for each node of a model, so its size matters more than its speed.
  target_compile_options(pumice PRIVATE -ffunction-sections -fdata-sections "$<$<CONFIG:Release>:-Os;-fno-rtti>")
  # Callers may ask for the type of an exception. Each has its destructor, and so its virtual table, in one of these.
  set(exception_sources src/base/error.cpp src/aten/ops_refused.cpp src/vulkan/crash_marker.cpp)
  set_source_files_properties(${exception_sources} PROPERTIES COMPILE_OPTIONS -frtti SKIP_PRECOMPILE_HEADERS ON)
  # Planning spends its time in these.
  file(GLOB hot_sources src/expr/*.cpp src/shader/emitter.cpp)
  set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
  # The reference prepares weights at load, so its loops must vectorise; its results must not depend on the processor.
  file(GLOB reference_sources src/reference/*.cpp)
  list(FILTER reference_sources EXCLUDE REGEX "/(reference|slabs).cpp$") # These only walk graphs.
  set_source_files_properties(${reference_sources} PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
  set_source_files_properties(${hot_sources} ${reference_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()

pumice_trim(pumice_shared ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(pumice_shared PROPERTIES OUTPUT_NAME pumice LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION}
                                               SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

foreach(library pumice pumice_shared)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
# What the commands and the Python extension link. A wheel holds all three, so there they share one copy of the engine.
add_library(pumice_engine INTERFACE)
if(SKBUILD AND NOT WIN32)
  # A wheel cannot hold the symbolic links of a versioned library.
  set_property(TARGET pumice_shared PROPERTY VERSION)
  set_property(TARGET pumice_shared PROPERTY SOVERSION)
  install(TARGETS pumice_shared LIBRARY DESTINATION pumice COMPONENT wheel EXCLUDE_FROM_ALL)
  set(own_folder $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  set(CMAKE_INSTALL_RPATH ${own_folder} ${own_folder}/..)
  # The shared library does not export fmt.
  add_library(pumice_own_fmt STATIC src/base/fmt.cpp)
  target_link_libraries(pumice_own_fmt PRIVATE pumice_fmt)
  target_link_libraries(pumice_engine INTERFACE pumice_shared pumice_own_fmt)
  if(PUMICE_ZIG AND LINUX)
    include(cmake/zig_runtime.cmake)
  endif()
else()
  target_link_libraries(pumice_engine INTERFACE pumice)
endif()
add_library(pumice::static ALIAS pumice)
add_library(pumice::pumice ALIAS pumice_shared)

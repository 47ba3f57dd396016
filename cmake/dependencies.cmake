# Each dependency is taken from the system if it is there, and fetched at a pinned release if not.
include(FetchContent)
find_package(Threads REQUIRED)

# Downloads a GitHub release and adds its targets. Further arguments go to FetchContent_Declare.
macro(pumice_fetch name repository tag)
  message(STATUS "${name} is not installed; fetching ${repository} ${tag}")
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

macro(pumice_require name repository tag)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    pumice_fetch(${name} ${repository} ${tag})
  endif()
endmacro()

# Makes the target pumice_<name> for a package of headers alone.
function(pumice_require_headers name header repository tag)
  find_path(PUMICE_${name}_INCLUDE_DIR ${header} HINTS $ENV{VULKAN_SDK}/include)
  set(folder ${PUMICE_${name}_INCLUDE_DIR})
  if(NOT folder)
    pumice_fetch(${name} ${repository} ${tag} SOURCE_SUBDIR include)
    set(folder ${${name}_SOURCE_DIR}/include)
  endif()
  add_library(pumice_${name} INTERFACE)
  target_include_directories(pumice_${name} SYSTEM INTERFACE ${folder})
endfunction()

pumice_require(nlohmann_json nlohmann/json v3.11.3)
pumice_require(CLI11 CLIUtils/CLI11 v2.4.2)
# fmt's compiled part is in our library (src/base/fmt.cpp).
pumice_require_headers(fmt fmt/core.h fmtlib/fmt 9.1.0)
if(NOT TARGET fmt::fmt)
  add_library(fmt::fmt ALIAS pumice_fmt)
endif()
pumice_require_headers(vulkan vulkan/vulkan_core.h KhronosGroup/Vulkan-Headers vulkan-sdk-1.4.321.0)
pumice_require_headers(spirv spirv/unified1/spirv.hpp KhronosGroup/SPIRV-Headers vulkan-sdk-1.4.321.0)
if(PUMICE_BUILD_TESTS)
  set(INSTALL_GTEST OFF)
  pumice_require(GTest google/googletest v1.15.2)
endif()

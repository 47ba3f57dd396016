add_executable(fit_costs fit_costs.cpp)
target_include_directories(fit_costs PRIVATE ../src)
target_link_libraries(fit_costs PRIVATE pumice pumice_fmt)
if(NOT MSVC)
  target_compile_options(fit_costs PRIVATE -Og)
endif()

# stubs/drivers.py compiles these for each driver's processor. They are listed here for clang-tidy.
find_path(PUMICE_DRM_HEADERS i915_drm.h PATH_SUFFIXES libdrm)
if(PUMICE_DRM_HEADERS)
  add_library(pumice_stubs OBJECT EXCLUDE_FROM_ALL stubs/intel_shim.c stubs/replay.c)
  target_include_directories(pumice_stubs SYSTEM PRIVATE ${PUMICE_DRM_HEADERS})
  target_compile_options(pumice_stubs PRIVATE -Wno-unused-parameter -Wno-gnu-variable-sized-type-not-at-end)
endif()

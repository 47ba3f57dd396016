# A toolchain file for Zig's Clang, which brings the C and C++ libraries of the target.
#   PUMICE_ZIG          the program `zig`
#   PUMICE_ZIG_TARGET   such as aarch64-macos.13.0 or x86_64-linux-gnu.2.28
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES PUMICE_ZIG PUMICE_ZIG_TARGET)
if(NOT PUMICE_ZIG OR NOT PUMICE_ZIG_TARGET MATCHES "^([^-]+)-(linux|macos)")
  message(FATAL_ERROR "Set PUMICE_ZIG, and PUMICE_ZIG_TARGET to a target for Linux or macOS")
endif()
# Even for this machine it is a cross build, so that the host's C headers stay out.
set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_MATCH_1})
if(CMAKE_MATCH_2 STREQUAL macos)
  set(CMAKE_SYSTEM_NAME Darwin)
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()

# CMake wants each tool as a program of its own. Unless told not to, Zig adds debug information, and UBSan at -O0.
function(pumice_zig_tool variable name)
  set(path ${CMAKE_BINARY_DIR}/zig/${name})
  if(NOT DEFINED ${variable})
    list(JOIN ARGN " " flags)
    file(CONFIGURE OUTPUT ${path} CONTENT "#!/bin/sh\nexec '${PUMICE_ZIG}' ${name} ${flags} \"$@\"\n" @ONLY)
    file(CHMOD ${path} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
    set(${variable} ${path} CACHE FILEPATH "")
  endif()
endfunction()
pumice_zig_tool(CMAKE_C_COMPILER cc -target ${PUMICE_ZIG_TARGET} -g0 -fno-sanitize=undefined)
pumice_zig_tool(CMAKE_CXX_COMPILER c++ -target ${PUMICE_ZIG_TARGET} -g0 -fno-sanitize=undefined)
pumice_zig_tool(CMAKE_AR ar)
pumice_zig_tool(CMAKE_RANLIB ranlib)

# One runtime for exceptions, for all the files of a wheel that Zig builds.
#
# Zig gives each file a hidden copy of libc++, libc++abi and LLVM's unwinder. But exceptions pass from the engine to the
# extension and the commands, and one copy of libc++abi does not know the types of another. So that part is built from
# Zig's sources as a shared library. The unwinder is the system's, since glibc ends a thread with that one.
cmake_path(GET PUMICE_ZIG PARENT_PATH zig_folder)
file(GLOB abi_sources ${zig_folder}/lib/libcxxabi/src/*.cpp)
list(FILTER abi_sources EXCLUDE REGEX "/(cxa_noexception|cxa_demangle|stdlib_new_delete).cpp$")
add_library(pumice_cxxabi SHARED ${abi_sources})
target_compile_features(pumice_cxxabi PRIVATE cxx_std_23)
target_compile_definitions(pumice_cxxabi PRIVATE _LIBCXXABI_BUILDING_LIBRARY _LIBCPP_BUILDING_LIBRARY
                                                 LIBCXXABI_NON_DEMANGLING_TERMINATE HAVE___CXA_THREAD_ATEXIT_IMPL)
target_include_directories(pumice_cxxabi SYSTEM PRIVATE ${zig_folder}/lib/libcxx/src)
target_compile_options(pumice_cxxabi PRIVATE -w)

# A version keeps these symbols apart from those of libstdc++, which PyTorch loads into the same process.
set(abi_exports ${PROJECT_BINARY_DIR}/cxxabi.map)
file(CONFIGURE OUTPUT ${abi_exports} CONTENT "PUMICE_CXXABI { global: *; };\n")
pumice_trim(pumice_cxxabi ${abi_exports})

# By another name, since Zig puts its own unwinder in the place of libgcc_s.
find_file(PUMICE_LIBGCC libgcc_s.so.1 PATHS /lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu /usr/lib64 REQUIRED)
file(CREATE_LINK ${PUMICE_LIBGCC} ${PROJECT_BINARY_DIR}/libsystem_unwinder.so SYMBOLIC)
target_link_libraries(pumice_cxxabi PUBLIC ${PROJECT_BINARY_DIR}/libsystem_unwinder.so)
# The build machine's copy needs a later glibc than the target has. The user's own copy will not.
target_link_options(pumice_cxxabi INTERFACE LINKER:--allow-shlib-undefined)

target_link_libraries(pumice_shared PUBLIC pumice_cxxabi)
set_target_properties(pumice_shared PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS pumice_cxxabi LIBRARY DESTINATION pumice COMPONENT wheel EXCLUDE_FROM_ALL)

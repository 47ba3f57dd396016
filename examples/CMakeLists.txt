# Also a project of its own, which uses the installed package.
cmake_minimum_required(VERSION 3.25)
project(pumice_examples LANGUAGES C CXX)

if(NOT TARGET pumice::pumice)
  find_package(pumice 0.1 REQUIRED)
endif()

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE pumice::pumice)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE pumice::pumice)

add_executable(run_model_c run_model.c)
target_link_libraries(run_model_c PRIVATE pumice::static)

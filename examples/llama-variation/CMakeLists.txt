cmake_minimum_required(VERSION 3.22)
project(MyLlama LANGUAGES CXX)

find_package(Plait REQUIRED)

add_executable(my_llama my_llama.cpp)
target_link_libraries(my_llama PRIVATE Plait::plait)

cmake_minimum_required(VERSION 3.22)
project(RewardModel LANGUAGES CXX)

find_package(Plait REQUIRED)

add_executable(reward_model reward_model.cpp)
target_link_libraries(reward_model PRIVATE Plait::plait)

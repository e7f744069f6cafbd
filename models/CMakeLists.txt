plait_folder(models)
target_link_libraries(plait_models PUBLIC plait_core plait_data)

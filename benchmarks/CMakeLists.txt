add_executable(diagnosis_time diagnosis_time.cc)
target_link_libraries(diagnosis_time PRIVATE subject_runner)
target_include_directories(diagnosis_time PRIVATE "${PROJECT_SOURCE_DIR}")
uses_programs(diagnosis_time torch_subject)

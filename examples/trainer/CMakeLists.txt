add_library(two_layers STATIC trainer.cu)
target_compile_options(two_layers PRIVATE -g -lineinfo)
use_toolkit_headers(two_layers)

add_executable(trainer_tests trainer_test.cc)
target_link_libraries(trainer_tests PRIVATE two_layers ranktest::emulated_cuda GTest::gmock GTest::gtest_main)
ranktest_discover_tests(trainer_tests)

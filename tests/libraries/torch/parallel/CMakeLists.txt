# Registered for outside/torch_test.cc alone, which runs them with ctest -j16.
ranktest_discover_tests(soak_subject TEST_FILTER "Many/*" PROPERTIES PROCESSORS 1)
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES "")

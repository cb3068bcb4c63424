# The subjects fail on purpose, so they are registered for outside/ctest_test.cc alone.
ranktest_discover_tests(core_subject)
ranktest_discover_tests(core_subject
  TEST_PREFIX tcp. TEST_FILTER Names.Default EXTRA_ARGS --ranktest_store=tcp
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" XML_OUTPUT_DIR xml
  PROPERTIES LABELS "a;b" COST 7 ENVIRONMENT "RANKTEST_WORLD_SIZES=5;OTHER=x y")
ranktest_discover_tests(own_main_subject)
ranktest_discover_tests(feature_subject TEST_FILTER "Warm.*")
ranktest_discover_tests(feature_subject TEST_FILTER "Warm.*" COLD)
ranktest_discover_tests(feature_subject TEST_FILTER "Kept.*")

add_executable(never_built EXCLUDE_FROM_ALL ../subjects/silent_dns.cc)
ranktest_discover_tests(never_built)

set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES "")

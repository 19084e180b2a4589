if(@threads GREATER 1)
  find_package(Threads REQUIRED)
  target_link_libraries(@name PRIVATE Threads::Threads)
endif()

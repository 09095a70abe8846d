add_library(lookalike_remote STATIC
  add.c collections.c connect.c export.c import.c judge.c remove.c score.c score_output.c
  server.c upload.c)
target_link_libraries(lookalike_remote PRIVATE lookalike_cli lookalike_client lookalike_private)

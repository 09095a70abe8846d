target_sources(lookalike_core PRIVATE
  changes.c channel.c evidence.c filter.c origin.c places.c registration.c sketch.c subject.c
  verify.c)

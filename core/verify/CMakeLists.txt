target_sources(lookalike_core PRIVATE channel.c sketch.c subject.c verify.c)

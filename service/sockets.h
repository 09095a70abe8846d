#ifndef LOOKALIKE_SERVICE_SOCKETS_H
#define LOOKALIKE_SERVICE_SOCKETS_H

/* To the hard limit. The usual soft one is 1,024. */
void lk_raise_descriptor_limit(void);

#endif

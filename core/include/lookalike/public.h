/* What is declared between these two is exported by the installed libraries, and nothing else is.
 */
#ifndef LOOKALIKE_PUBLIC_H
#define LOOKALIKE_PUBLIC_H

#ifdef __cplusplus
#define LK_BEGIN_PUBLIC _Pragma("GCC visibility push(default)") extern "C" {
#define LK_END_PUBLIC                                                                              \
    }                                                                                              \
    _Pragma("GCC visibility pop")
#else
#define LK_BEGIN_PUBLIC _Pragma("GCC visibility push(default)")
#define LK_END_PUBLIC _Pragma("GCC visibility pop")
#endif

#endif

/* page.html, which the build turns into these bytes. */
#ifndef TK_PAGE_H
#define TK_PAGE_H

#include <stddef.h>

extern const unsigned char tk_page[];
extern const size_t tk_page_bytes;

#endif

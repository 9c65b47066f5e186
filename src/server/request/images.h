/* The images of a chat that has been read. A client's word alone makes the server fetch no link and read no file. */
#ifndef TK_REQUEST_IMAGES_H
#define TK_REQUEST_IMAGES_H

#include "server/request/request.h"

/* Replaces the links and paths that the operator allows with data URLs, and refuses the others. An agent cannot take a
 * tool's result back, so there an image that is refused for its source or its format becomes a note. */
void tk_resolve_images(const tk_served_model *served, tk_api_request *request, tk_fault *fault);

#endif

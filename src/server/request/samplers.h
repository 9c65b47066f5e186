/* Front ends send the settings of every sampler that they know. One that troika lacks is refused only while it is on.
 */
#ifndef TK_SAMPLERS_H
#define TK_SAMPLERS_H

#include "engine/sample/sampler.h"
#include "server/request/fields.h"

/* `sampling` has been read from the same body. */
void tk_refuse_lacking_samplers(const tk_fields *body, const tk_sampler_options *sampling);

#endif

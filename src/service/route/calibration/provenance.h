/* The note beside an observation file (OBS.csv.about.json) that says how its times were obtained, and which
 * calibration they belong to. The file itself stays five plain columns. */
#ifndef TK_PROVENANCE_H
#define TK_PROVENANCE_H

#include <stdint.h>

#include "base/error.h"

typedef struct {
    uint64_t fingerprint; /* of the model, back ends and grid */
    char evidence[32];    /* "measured", "emulated" or "simulated", or several joined by '+' */
} tk_provenance;

/* Both take the observation file's path. Without a sound note, the fingerprint is 0 and the evidence "unstated". */
tk_provenance tk_provenance_read(const char *path);
tk_status tk_provenance_write(const char *path, const tk_provenance *provenance, tk_error *err);

#endif

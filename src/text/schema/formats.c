#include "text/schema/formats.h"

#include <string.h>

#include "base/util.h"

#define LEAP "([2468][048]|[13579][26])"
#define DATE                                                                                                  \
    "([1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|([1-9]" \
    "\\d(0[48]|" LEAP ")|" LEAP "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define NUMBER "\\d{1,9}"
#define HOURS "T(" NUMBER "H(" NUMBER "M(" NUMBER "S)?)?|" NUMBER "M(" NUMBER "S)?|" NUMBER "S)"
#define DAYS "(" NUMBER "Y(" NUMBER "M(" NUMBER "D)?)?|" NUMBER "M(" NUMBER "D)?|" NUMBER "D)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define HOST LABEL "(\\." LABEL "){0,5}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define IPV6 "(" GROUP "(:" GROUP "){7}|" GROUPS(3) "::" GROUPS(2) "|" GROUPS(1) "::" GROUPS(4) ")"
#define UUID_OF(version) "^" HEX "{8}-" HEX "{4}-" #version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}$"
#define URI_TEXT(also) "([\\w.~!$&'()*+,;=:@/" also "-]|%" HEX HEX ")*"
#define URI_END "(\\?" URI_TEXT("?") ")?(#" URI_TEXT("?") ")?"

const char *tk_format_pattern(const char *format)
{
    static const char *const FORMATS[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" NUMBER "W)$"},
        {"email", "^[\\w%+-]{1,30}(\\.[\\w%+-]{1,16}){0,2}@" LABEL "(\\." LABEL "){0,2}\\.[a-zA-Z]{2,24}$"},
        {"hostname", "^" HOST "$"},
        {"ipv4", "^" IPV4 "$"},
        {"ipv6", "^" IPV6 "$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        /* Pydantic's names for either kind of address, and for one version of UUID. */
        {"ipvanyaddress", "^(" IPV4 "|" IPV6 ")$"},
        {"uuid1", UUID_OF(1)},
        {"uuid3", UUID_OF(3)},
        {"uuid4", UUID_OF(4)},
        {"uuid5", UUID_OF(5)},
        {"uuid7", UUID_OF(7)},
        {"uri",
         "^[a-z][a-z0-9+.-]{0,15}:(//[\\w.~-]*(:\\d{1,5})?(/" URI_TEXT("") ")?|\\w" URI_TEXT("") ")" URI_END "$"},
    };
    for (size_t i = 0; i < TK_COUNT(FORMATS); i++) {
        if (strcmp(format, FORMATS[i][0]) == 0) return FORMATS[i][1];
    }
    return NULL;
}

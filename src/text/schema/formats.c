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
#define PORT "(:([1-5]?\\d{1,4}|6[0-4]\\d{3}|65[0-4]\\d\\d|655[0-2]\\d|6553[0-5]))?"
#define URI "^[a-z][a-z0-9+.-]{0,15}:(//[\\w.~-]*" PORT "(/" URI_TEXT("") ")?|\\w" URI_TEXT("") ")" URI_END "$"
/* Parsers of URLs take a last label of digits for an address, and one that starts with "xn--" for Punycode. */
#define LABEL_END "(-?[a-zA-Z0-9])*"
#define WEB_HOST "(([a-zA-Z0-9]" LABEL_END "\\.)*[a-zA-Z]" LABEL_END "|" IPV4 "|\\[" IPV6 "\\])"
#define WEB_URL "^https?://" WEB_HOST PORT "(/" URI_TEXT("") ")?" URI_END "$"
#define IPV4_INTERFACE IPV4 "/(3[0-2]|[12]?\\d)"
#define IPV6_INTERFACE IPV6 "/(12[0-8]|1[01]\\d|[1-9]?\\d)"

/* In a network's address, every bit after the prefix is zero. */
static void append_ipv4_networks(tk_buffer *out)
{
    static const char *const ENDING_IN_ZEROS[] = {
        OCTET,
        "([1-9]?[02468]|1\\d[02468]|2[0-4][02468]|25[024])",
        "((10)?[048]|1?[2468][048]|1?[13579][26]|2[024][048]|2[13][26]|252)",
        "([08]|16|24|32|4[08]|56|64|72|8[08]|96|1(04|12|2[08]|36|44|52|6[08]|76|84|92)|2(0[08]|16|24|32|4[08]))",
        "(0|16|32|48|64|80|96|112|128|144|160|176|192|208|224|240)",
        "(0|32|64|96|128|160|192|224)",
        "(0|64|128|192)",
        "(0|128)",
    };
    tk_buffer_append_text(out, "0\\.0\\.0\\.0/0|");
    for (int octets = 1; octets <= 4; octets++) {
        tk_buffer_append_text(out, octets > 1 ? "|" OCTET "\\.(" : "(");
        for (int zeros = 0; zeros < 8; zeros++)
            tk_buffer_printf(out, "%s%s(\\.0){%d}/%d", zeros ? "|" : "", ENDING_IN_ZEROS[zeros], 4 - octets,
                             8 * octets - zeros);
    }
    tk_buffer_append_text(out, "))))");
}

static void append_ipv6_networks(tk_buffer *out)
{
    static const char *const ENDING_IN_ZEROS[] = {HEX, "[02468aceACE]", "[048cC]", "[08]"};
    tk_buffer_append_text(out, "::/0|" IPV6 "/128|");
    for (int groups = 1; groups <= 8; groups++) {
        const char *rest = groups < 8 ? "::" : "";
        tk_buffer_printf(out, "%s(" GROUP "%s/(%d", groups > 1 ? "|" GROUP ":" : "", rest, 16 * groups);
        for (int prefix = 16 * groups + 1; prefix < 128; prefix++) tk_buffer_printf(out, "|%d", prefix);
        tk_buffer_append_text(out, ")");
        for (int zeros = 1; zeros < 16; zeros++)
            tk_buffer_printf(out, "|(0|" HEX "{0,%d}%s0{%d})%s/%d", 3 - zeros / 4, ENDING_IN_ZEROS[zeros % 4],
                             zeros / 4, rest, 16 * groups - zeros);
    }
    tk_buffer_append_text(out, "))))))))");
}

static void append_networks(tk_buffer *out, bool of_ipv4, bool of_ipv6)
{
    tk_buffer_append_text(out, "^(");
    if (of_ipv4) append_ipv4_networks(out);
    if (of_ipv4 && of_ipv6) tk_buffer_append_text(out, "|");
    if (of_ipv6) append_ipv6_networks(out);
    tk_buffer_append_text(out, ")$");
}

void tk_format_pattern(const char *format, bool only_web, tk_buffer *out)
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
        /* Pydantic's names for either kind of address, for one with a prefix, and for one version of UUID. */
        {"ipvanyaddress", "^(" IPV4 "|" IPV6 ")$"},
        {"ipv4interface", "^" IPV4_INTERFACE "$"},
        {"ipv6interface", "^" IPV6_INTERFACE "$"},
        {"ipvanyinterface", "^(" IPV4_INTERFACE "|" IPV6_INTERFACE ")$"},
        {"uuid1", UUID_OF(1)},
        {"uuid3", UUID_OF(3)},
        {"uuid4", UUID_OF(4)},
        {"uuid5", UUID_OF(5)},
        {"uuid7", UUID_OF(7)},
    };
    for (size_t i = 0; i < TK_COUNT(FORMATS); i++) {
        if (strcmp(format, FORMATS[i][0]) == 0) tk_buffer_append_text(out, FORMATS[i][1]);
    }
    if (!strcmp(format, "uri")) tk_buffer_append_text(out, only_web ? WEB_URL : URI);
    if (!strcmp(format, "ipv4network")) append_networks(out, true, false);
    if (!strcmp(format, "ipv6network")) append_networks(out, false, true);
    if (!strcmp(format, "ipvanynetwork")) append_networks(out, true, true);
}

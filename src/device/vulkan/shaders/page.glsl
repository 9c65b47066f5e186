// Where keys and values lie in a head's page (kernel/attention.h), in units of four halves.
const uint PAGE_TOKENS = 64;

uvec2 page_of(tk_vk_span span, uint page) { return Words2(span.pages).at[page]; }
uint head_at(tk_vk_span span, uint head) { return span.layer_at + head * span.head_stride; }

// One dimension of four tokens.
uint key_at(uint head_dim, uint token_quad, uint dim) { return (token_quad / 4 * head_dim + dim) * 4 + token_quad % 4; }

// Four dimensions of one token.
uint value_at(uint head_dim, uint token, uint dim_quad)
{
    return head_dim * PAGE_TOKENS / 4 + (dim_quad / 4 * PAGE_TOKENS + token) * 4 + dim_quad % 4;
}

// A Q8_0 page (kernel/q8_page.h) has bytes in the same order, and then scales. This counts halves.
uint scale_at(uint head_dim, uint of_values, uint group, uint token)
{
    uint codes = (head_dim + (head_dim + 15) / 16 * 16) * PAGE_TOKENS;
    return codes / 2 + (of_values * ((head_dim + 31) / 32) + group) * PAGE_TOKENS + token;
}

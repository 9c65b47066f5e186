/* Gemma 4's assistants, which have its settings and its layer. */
#include "model/arch/architectures.h"
#include "model/arch/draft_heads.h"

void tk_gemma4_assistant_build(tk_builder *b)
{
    b->build_draft_head = tk_build_assistant;
    tk_gemma4_build(b);
}

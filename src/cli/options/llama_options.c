#include "cli/options/llama_options.h"

#include <math.h>

const tk_llama_option tk_llama_options[] = {
    {.instead =
         "troika puts work where it is predicted to be fastest, unless --policy only:gpu or only:cpu says otherwise",
     .tuning_flags = "-cmoe, --cpu-moe, -kvo, --kv-offload, -nkvo, --no-kv-offload, --op-offload, --no-op-offload, "
                     "--no-host, --mmproj-offload, --no-mmproj-offload",
     .tuning_options =
         "-ngl, --gpu-layers, --n-gpu-layers, -sm, --split-mode, -ts, --tensor-split, -ot, "
         "--override-tensor, -ncmoe, --n-cpu-moe, -ncffn, --n-cpu-ffn, --moe-cache-*, -fit, --fit, -fitt, "
         "--fit-target, -fitc, --fit-ctx, --models-memory-margin"},
    {"--list-devices",
     .instead = "'troika doctor' lists the devices, --devices picks among them, and TROIKA_GPU among several GPUs",
     .tuning_options = "-dev, --device, -mg, --main-gpu, -mmdev, --mmproj-device"},
    {.instead = "attention is always computed a page at a time, as flash attention is",
     .tuning_options = "-fa, --flash-attn"},
    {.instead = "a prompt of any length is one pass, and -ub sets the size of its micro-batches",
     .tuning_options = "-b, --batch-size, --mtmd-batch-max-tokens"},
    {.instead = "-t sets the threads of prompts and replies alike",
     .tuning_options = "-tb, --threads-batch, --threads-http, --prio*, --poll*"},
    {.instead = "--devices cpu:0-3 chooses the cores",
     .tuning_options = "-C, -Cb, -Cd, -Cbd, --cpu-mask*, -Cr, -Crb, -Crd, --cpu-range*, --cpu-strict*, --numa"},
    {.instead = "weights are always read into memory and packed, and neither mapped nor locked",
     .tuning_flags =
         "--mmap, --no-mmap, --mlock, -dio, --direct-io, -ndio, --no-direct-io, --repack, -nr, --no-repack, "
         "--warmup, --no-warmup, --check-tensors",
     .tuning_options = "-lm, --load-mode, -lzm, --lazy-mode"},
    {.instead = "'troika serve' with no MODEL loads models on demand, and unloads them after --keep-alive",
     .tuning_flags = "--models-autoload",
     .tuning_options = "--sleep-idle-seconds"},
    {.instead = "'troika serve' always has its page and /props, and /metrics in place of /slots",
     .tuning_flags = "--ui, --webui, --no-ui, --no-webui, --slots, --no-slots, --props"},
    {"--jinja, --no-jinja",
     .instead = "the model's Jinja template is always used, unless --raw or --chat-template-file is given"},
    {"--chat-template", .instead = "there are no built-in templates, and --chat-template-file reads one from a file"},
    {"--chat-template-kwargs, -rea, --reasoning, --reasoning-effort",
     .instead = "only 'troika serve' sets the template's variables"},
    {.instead = "a reply always has its thinking apart", .tuning_options = "--reasoning-format"},
    {"-no-cnv, --no-conversation, -st, --single-turn",
     .instead = "a PROMPT gets one answer, and --raw leaves out the template"},
    {"-i, --interactive, -if, --interactive-first, -mli, --multiline-input",
     .instead = "'troika run MODEL' chats, and a line that ends in \\ is continued"},
    {"--no-display-prompt, -co, --color, --simple-io",
     .instead = "results alone go to standard output, and a few notes to standard error",
     .tuning_flags = "-v, --verbose, --log-verbose, --log-disable, --log-prefix, --log-timestamps, --log-jsonl, "
                     "--no-log-*, --perf, --no-perf",
     .tuning_options = "-lv, --verbosity, --log-*"},
    {"--prompt-cache, --prompt-cache-all",
     .instead = "'troika serve' always batches its requests, and keeps their prefixes in memory and on disk",
     .tuning_flags = "-cb, --cont-batching, -nocb, --no-cont-batching, -kvu, --kv-unified, -no-kvu, --no-kv-unified, "
                     "--swa-full, --cache-prompt, --cache-idle-slots, --no-cache-idle-slots",
     .tuning_options = "--cache-reuse, --slot-save-path, -sps, --slot-prompt-similarity, -dt, --defrag-thold, -ctxcp, "
                       "--ctx-checkpoints, --swa-checkpoints, -cms, --checkpoint-min-step, --kv-unified-per-slot"},
    {.instead = "the context never shifts: a reply ends when it is full, and a chat forgets its oldest messages",
     .tuning_flags = "--context-shift, --no-context-shift",
     .tuning_options = "--keep"},
    {"--rope-*, --yarn-*, --override-kv", .instead = "the model's own settings are always used"},
    {.instead = "-md names a draft, and troika chooses for itself how many tokens it guesses",
     .tuning_flags = "--spec-default, -cmoed, --cpu-moe-draft, --spec-draft-cpu-moe, --spec-draft-backend-sampling, "
                     "--no-spec-draft-backend-sampling",
     .tuning_options =
         "-hfd, -hfrd, --hf-repo-draft, --draft*, --spec-*, -ngld, --gpu-layers-draft, "
         "--n-gpu-layers-draft, -devd, --device-draft, -cd, --ctx-size-draft, -td, --threads-draft, -tbd, "
         "--threads-batch-draft, -ctkd, --cache-type-k-draft, -ctvd, --cache-type-v-draft, -otd, "
         "--override-tensor-draft, -ncmoed, --n-cpu-moe-draft, -lcs, -lcd, --lookup-cache-*"},
    {"--samplers, --sampler-seq, --sampling-seq, --mirostat, --typical*, --top-nsigma, --top-n-sigma, "
     "--xtc-probability, --dry-multiplier, --dynatemp-range, --adaptive-target",
     .instead = "the samplers are the penalties, --top-k, --top-p, --min-p and --temp, in that order",
     .tuning_flags = "-bs, --backend-sampling",
     .tuning_options = "--mirostat-*, --xtc-*, --dry-*, --dynatemp-*, --adaptive-*"},
    {"--grammar, --grammar-file, -j, --json-schema, -jf, --json-schema-file",
     .instead = "there are no grammars, but a request to 'troika serve' may give a JSON schema"},
    {"-hff, --hf-file", .instead = "name the file in MODEL, as owner/repo:file.gguf"},
    {"-hft, --hf-token", .instead = "set HF_TOKEN"},
    {"--offline", .instead = "set HF_HUB_OFFLINE=1"},
    {"--api-key-file", .instead = "'troika serve' reads TROIKA_API_KEY"},
    {"--ssl-*", .instead = "there is no TLS, so put a proxy in front"},
    {"--lora*, --control-vector*", .instead = "there are no adapters, so merge them into the model first"},
    {"--mmproj-url, -mmu", .instead = "`troika pull` fetches a model's image tower with it"},
    {.instead = "a model's own files say whether it embeds or reranks",
     .tuning_flags = "--embedding, --embeddings, --rerank, --reranking"},
    {"--pooling", .instead = "a model's own files say how it pools"},
    {0},
};

const tk_llama_sampler tk_llama_samplers[] = {
    {"--mirostat, --xtc-probability, --dry-multiplier, --dynatemp-range", 0, 0},
    {"--typical*", 1, INFINITY},
    {"--top-nsigma, --top-n-sigma", -INFINITY, 0},
    {"--adaptive-target", -INFINITY, -1e-30},
    {0},
};

#include "device/xdna/programs.h"

#include <string.h>

#include "device/xdna/check.h"
#include "device/xdna/files.h"
#include "file/store/write.h"

static tk_status load_array(tk_xdna_npu *npu, tk_xdna_program *program, tk_error *err)
{
    for (const tk_xdna_program *other = npu->programs; other < program; other++)
        if (strcmp(other->array, program->array) == 0) program->context = other->context;
    if (program->context) return TK_OK;
    char path[PATH_MAX];
    TK_TRY(tk_store_path(path, err, "%s/%s", npu->manifest.folder, program->array));
    tk_buffer file = {0};
    tk_status status = tk_xdna_read_array(path, &file, err);
    if (status == TK_OK) status = tk_xdna_context_create(&npu->node, file.data, file.size, &program->context, err);
    tk_buffer_free(&file);
    return status;
}

static tk_status load_stream(tk_xdna_npu *npu, const tk_xdna_kernel *kernel, tk_xdna_buffer *stream, tk_error *err)
{
    char path[PATH_MAX];
    TK_TRY(tk_store_path(path, err, "%s/%s", npu->manifest.folder, kernel->instructions));
    tk_buffer file = {0};
    tk_status status = tk_xdna_read_instructions(path, kernel->m, kernel->shape, &file, &(int){0}, err);
    if (status == TK_OK) status = tk_xdna_upload(&npu->node, file.data, file.size, stream, err);
    tk_buffer_free(&file);
    return status;
}

static tk_status load(tk_xdna_npu *npu, tk_xdna_program *program, int max_rows, tk_error *err)
{
    program->array = tk_xdna_manifest_find(&npu->manifest, TK_XDNA_M_STEP, program->shape)->array;
    TK_TRY(load_array(npu, program, err));
    for (int height = 0; height < TK_XDNA_HEIGHTS; height++) {
        const tk_xdna_kernel *kernel = tk_xdna_manifest_find(&npu->manifest, TK_XDNA_M_STEP << height, program->shape);
        if (!height || (kernel && kernel->m <= max_rows))
            TK_TRY(load_stream(npu, kernel, &program->streams[height], err));
    }
    return TK_OK;
}

tk_status tk_xdna_program_for(tk_xdna_npu *npu, tk_xdna_shape shape, int max_rows, const tk_xdna_program **out,
                              tk_error *err)
{
    tk_xdna_program *program = npu->programs, *end = program + npu->n_programs;
    while (program < end && (program->shape.k != shape.k || program->shape.n != shape.n)) program++;
    *out = program;
    if (program < end) return TK_OK;
    if (npu->n_programs == TK_XDNA_MAX_PROGRAMS)
        return tk_fail(err, TK_LIMIT, "the model has more than %d shapes of matrix", TK_XDNA_MAX_PROGRAMS);
    npu->n_programs++;
    *program = (tk_xdna_program){.shape = shape};
    const tk_status status = load(npu, program, max_rows, err);
    if (status == TK_NOT_FOUND)
        return tk_fail(err, TK_IO, "%s; if the kernels have moved, run 'troika xdna index' again", err->message);
    return status == TK_OK ? tk_xdna_check(npu, program, err) : status;
}

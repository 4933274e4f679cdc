/* Kernels and functions: their signatures, directives and bodies. */
#include <stdlib.h>
#include <string.h>

#include "ptx/parse/parser.h"

enum { MAX_PARAM_BYTES = 32764, MAX_THREADS_HINT = 1 << 20, MAX_REGISTER_ESTIMATE = 64 };
enum { QUARTER_SM_WARPS = 16, QUARTER_SM_REGISTERS = 512 /* for each lane */, REGISTER_UNIT = 8 };

static void skip_numbers(Parser *p, unsigned count) {
    while (count--) ptx_expect_kind(p, TOKEN_NUMBER);
}

static void skip_location(Parser *p) {
    skip_numbers(p, 3);
    while (ptx_accept(p, ",")) {
        if (name_is(ptx_expect_kind(p, TOKEN_WORD), "inlined_at")) {
            skip_numbers(p, 3);
        } else {
            ptx_next(p); /* function_name's label or section */
            ptx_parse_offset(p);
        }
    }
}

static void read_pragma(Parser *p, Name string) {
    static const char MASK[] = "\"used_bytes_mask ";
    if (string.length > sizeof MASK && !memcmp(string.text, MASK, sizeof MASK - 1))
        p->used_bytes_mask = strtoul(string.text + sizeof MASK - 1, NULL, 0);
}

bool ptx_skip_annotation(Parser *p) {
    if (ptx_accept_directive(p, "loc")) {
        skip_location(p);
    } else if (ptx_accept_directive(p, "file")) {
        skip_numbers(p, 1);
        ptx_expect_kind(p, TOKEN_STRING);
        while (ptx_accept(p, ",")) skip_numbers(p, 1);
    } else if (ptx_accept_directive(p, "section")) {
        ptx_skip_past(p, "}");
    } else if (ptx_accept_directive(p, "pragma")) {
        do read_pragma(p, ptx_expect_kind(p, TOKEN_STRING));
        while (ptx_accept(p, ","));
        ptx_expect(p, ";");
    } else {
        return false;
    }
    return true;
}

static void parse_labelled(Parser *p) {
    Name name = ptx_next(p).text;
    ptx_expect(p, ":");
    if (ptx_accept_directive(p, "branchtargets")) {
        ptx_parse_branch_targets(p, name);
    } else if (ptx_accept_directive(p, "callprototype") || ptx_accept_directive(p, "calltargets")) {
        /* A call is checked against the function that it really reaches. */
        ptx_declare(p, name, SYMBOL_PROTOTYPE);
        ptx_skip_past(p, ";");
    } else {
        ptx_declare(p, name, SYMBOL_LABEL)->index = p->module->code.count;
    }
}

/* Statements, up to and including the closing brace. */
static void parse_block(Parser *p) {
    Scope scope = ptx_open_scope(p);
    while (!ptx_accept(p, "}")) {
        if (ptx_accept(p, "{")) {
            parse_block(p);
        } else if (at_kind(p, TOKEN_DIRECTIVE)) {
            if (!ptx_skip_annotation(p) && !ptx_parse_variables(p, ptx_accept_directive(p, "extern")))
                ptx_syntax_error(p);
        } else if (at_kind(p, TOKEN_WORD) && token_is(ptx_peek_second(p), ":")) {
            parse_labelled(p);
        } else if (!ptx_accept(p, ";")) {
            ptx_parse_instruction(p);
        }
    }
    ptx_close_scope(p, scope);
}

static void add_kernel_parameter(Parser *p, PtxKernel *kernel, const Declaration *declared) {
    uint64_t offset = align_up(kernel->param_bytes, declared->align);
    if (offset + declared->size > MAX_PARAM_BYTES)
        REJECT(p, "A kernel's parameters may take at most %d bytes", MAX_PARAM_BYTES);
    APPEND(&p->failure, p->params, (PtxParam){offset, declared->size});
    kernel->param_bytes = offset + declared->size;
    Symbol *symbol = ptx_declare(p, declared->name, SYMBOL_VARIABLE);
    symbol->space = SPACE_PARAM;
    symbol->address = (Operand){OPERAND_IMMEDIATE, 64, 0, offset};
}

/* A list in parentheses, if there is one. `kernel` is NULL for a function's. */
static void parse_formals(Parser *p, PtxKernel *kernel) {
    if (!ptx_accept(p, "(") || ptx_accept(p, ")")) return;
    do {
        bool is_register = !kernel && ptx_accept_directive(p, "reg");
        if (!is_register && !ptx_accept_directive(p, "param")) ptx_syntax_error(p);
        Declaration declared = ptx_parse_declaration(p);
        if (kernel) add_kernel_parameter(p, kernel, &declared);
        else APPEND(&p->failure, p->operands, ptx_declare_in_function(p, &declared, is_register));
    } while (ptx_accept(p, ","));
    ptx_expect(p, ")");
}

/* One to three extents. Returns their product. */
static uint32_t parse_extents(Parser *p, uint32_t extents[3]) {
    uint64_t product = 1;
    for (int i = 0; i < 3; i++) {
        extents[i] = i == 0 || ptx_accept(p, ",") ? ptx_parse_count(p, MAX_THREADS_HINT) : 1;
        product *= extents[i];
    }
    return product < MAX_THREADS_HINT ? product : MAX_THREADS_HINT;
}

static uint32_t parse_block_extents(Parser *p, uint32_t extents[3]) {
    uint32_t threads = parse_extents(p, extents);
    if (!threads) REJECT(p, "An extent cannot be zero");
    return threads;
}

/* The most registers that the compiler would use, given the launch bounds. 0 means no bound. */
static uint32_t register_budget(const PtxKernel *kernel, uint64_t stated, uint64_t min_blocks) {
    const uint32_t *block = kernel->required_block;
    uint64_t threads = block[0] ? (uint64_t)block[0] * block[1] * block[2] : kernel->max_threads;
    uint64_t warps = threads < MAX_THREADS_HINT ? (threads + 31) / 32 * min_blocks : 0;
    uint64_t in_quarter = (warps + 3) / 4, budget = MAX_REGISTER_ESTIMATE;
    if (in_quarter > QUARTER_SM_REGISTERS / budget && in_quarter <= QUARTER_SM_WARPS)
        budget = QUARTER_SM_REGISTERS / in_quarter / REGISTER_UNIT * REGISTER_UNIT;
    return stated && stated < budget ? stated : budget;
}

static void check_cluster_directives(Parser *p, const PtxKernel *kernel) {
    bool required = kernel->required_cluster[0];
    if ((required || kernel->max_cluster_blocks || kernel->needs_cluster) && p->target_sm < 90)
        REJECT(p, "A cluster directive requires .target sm_90 or higher");
    if (required && kernel->max_cluster_blocks)
        REJECT(p, ".reqnctapercluster conflicts with .maxclusterrank");
    if (kernel->grid_counts_clusters && !(required && kernel->required_block[0]))
        REJECT(p, ".blocksareclusters requires .reqntid and .reqnctapercluster");
}

static void parse_directives(Parser *p, PtxKernel *kernel) {
    uint32_t extents[3], max_registers = 0, min_blocks = 0;
    while (at_kind(p, TOKEN_DIRECTIVE)) {
        if (ptx_skip_annotation(p) || ptx_accept_directive(p, "noreturn")) continue;
        if (ptx_accept_directive(p, "maxntid")) {
            kernel->max_threads = parse_block_extents(p, extents);
        } else if (ptx_accept_directive(p, "reqntid")) {
            parse_block_extents(p, kernel->required_block);
        } else if (ptx_accept_directive(p, "maxnreg")) {
            max_registers = ptx_parse_count(p, UINT32_MAX);
        } else if (ptx_accept_directive(p, "minnctapersm")) {
            min_blocks = ptx_parse_count(p, UINT32_MAX);
        } else if (ptx_accept_directive(p, "reqnctapercluster")) {
            parse_extents(p, kernel->required_cluster);
        } else if (ptx_accept_directive(p, "maxclusterrank")) {
            kernel->max_cluster_blocks = ptx_parse_count(p, UINT32_MAX);
        } else if (ptx_accept_directive(p, "explicitcluster")) {
            kernel->needs_cluster = true;
        } else if (ptx_accept_directive(p, "blocksareclusters")) {
            kernel->grid_counts_clusters = true;
        } else if (name_in(p->lexer.token.text, "maxnctapersm abi_preserve abi_preserve_control")) {
            ptx_next(p);
            skip_numbers(p, 1);
        } else {
            break;
        }
    }
    check_cluster_directives(p, kernel);
    kernel->registers = register_budget(kernel, max_registers, min_blocks);
}

/* The module's symbol for a function, made when the function is first mentioned. */
static const Symbol *function_symbol(Parser *p, Name name, bool is_kernel) {
    PtxModule *module = p->module;
    Symbol *symbol = ptx_lookup(p, name);
    if (symbol && symbol->kind == SYMBOL_FUNCTION &&
        module->functions.items[symbol->index]->is_kernel == is_kernel)
        return symbol;
    symbol = ptx_declare(p, name, SYMBOL_FUNCTION);
    symbol->index = module->functions.count;
    symbol->address =
        (Operand){OPERAND_IMMEDIATE, 64, 0, CODE_WINDOW + (uint64_t)FUNCTION_SPACING * symbol->index};
    Function *function = ptx_allocate(&p->failure, &module->arena, sizeof *function);
    function->name = ptx_copy(&p->failure, &module->arena, name.text, name.length);
    function->is_kernel = is_kernel;
    APPEND(&p->failure, module->functions, function);
    APPEND(&p->failure, p->links, (LinkInfo){0});
    return symbol;
}

/* The name belongs to the module's scope, but follows the results, which belong to the body's. */
static Name name_ahead(Parser *p) {
    Lexer start = p->lexer;
    if (at_symbol(p, "(")) ptx_skip_past(p, ")");
    Name name = ptx_expect_kind(p, TOKEN_WORD);
    p->lexer = start;
    return name;
}

static void add_kernel(Parser *p, PtxKernel kernel, const Function *function) {
    kernel.name = function->name;
    kernel.code = function;
    kernel.param_count = p->params.count;
    kernel.params = ptx_copy(&p->failure, &p->module->arena, p->params.items,
                             p->params.count * sizeof(PtxParam));
    kernel.local_bytes = function->frame_bytes;
    if (function->row_count < kernel.registers) kernel.registers = function->row_count;
    kernel.target_sm = p->target_sm;
    APPEND(&p->failure, p->module->kernels, kernel);
}

void ptx_parse_function(Parser *p, bool is_kernel) {
    PtxModule *module = p->module;
    if (ptx_accept_directive(p, "attribute")) {
        ptx_skip_past(p, ")");
        ptx_accept(p, ")");
    }
    uint32_t index = function_symbol(p, name_ahead(p), is_kernel)->index;
    Function *function = module->functions.items[index];
    Function *parsed = p->function = ptx_allocate(&p->failure, &p->scratch, sizeof *parsed);
    *parsed = (Function){.name = function->name, .module = module, .is_kernel = is_kernel,
                         .entry_pc = module->code.count, .row_count = FIRST_REGISTER,
                         .frame_align = 16};
    PtxKernel kernel = {0};
    Scope scope = ptx_open_scope(p);
    p->operands.count = p->params.count = 0;
    if (!is_kernel) parse_formals(p, NULL);
    parsed->result_count = p->operands.count;
    ptx_expect_kind(p, TOKEN_WORD);
    parse_formals(p, is_kernel ? &kernel : NULL);
    parsed->formal_count = p->operands.count;
    parsed->formals = ptx_copy(&p->failure, &module->arena, p->operands.items,
                               p->operands.count * sizeof(Operand));
    parse_directives(p, &kernel);

    if (!function->defined) *function = *parsed; /* so that it can call itself */
    bool has_body = ptx_accept(p, "{");
    if (has_body) {
        if (function->defined) REJECT(p, "Duplicate definition of '%.200s'", function->name);
        size_t first_use = p->uses.count;
        parse_block(p);
        ptx_emit(p, (Instruction){.run = ptx_return, .line = p->lexer.token.line});
        parsed->defined = true;
        *function = *parsed;
        p->links.items[index].first_use = first_use;
        p->links.items[index].use_count = p->uses.count - first_use;
        if (is_kernel) add_kernel(p, kernel, function);
    } else if (!at_kind(p, TOKEN_DIRECTIVE)) {
        ptx_expect(p, ";");
    }
    ptx_close_scope(p, scope);
    if (has_body) { /* now that its labels are known */
        ptx_guard_accumulators(p, parsed->entry_pc);
        ptx_rank_instructions(p, parsed->entry_pc);
    }
    p->function = NULL;
}

/* Declarations of registers and variables, and their initializers. */
#include "ptx/parse/parser.h"

#define MAX_VARIABLE_SIZE (UINT64_C(1) << 40)
enum { MAX_ALIGN = 1 << 16, MAX_FRAME_SIZE = 1 << 30, MAX_CONST_BYTES = 64 * 1024 };

static uint32_t parse_alignment(Parser *p) {
    uint32_t align = ptx_parse_count(p, MAX_ALIGN);
    if (!align || (align & (align - 1))) REJECT(p, "An alignment must be a power of two");
    return align;
}

/* Everything between the state space and the name. A texture or surface gets NO_TYPE. */
static Declaration parse_specifiers(Parser *p, bool in_signature) {
    Declaration declared = {.vector = 1};
    bool opaque = false, of_pointee = false;
    while (at_kind(p, TOKEN_DIRECTIVE)) {
        Name word = p->lexer.token.text;
        Type type = ptx_type_named(word);
        bool typed = declared.type || declared.vector > 1;
        if (name_in(word, "bf16 bf16x2 tf32 e4m3 e4m3x2 e5m2 e5m2x2 u16x2 s16x2"))
            REJECT(p, "Only an instruction can have the type .%.*s", SHOW(word));
        if (!in_signature && (declared.type || (typed && !type))) ptx_syntax_error(p);
        if (type && !declared.type) declared.type = type;
        else if (name_in(word, "v2 v4")) declared.vector = word.text[1] - '0';
        else if (name_in(word, "texref samplerref surfref")) opaque = true;
        else if (name_is(word, "ptr")) of_pointee = true;
        else if (!name_in(word, "align attribute") &&
                 !(of_pointee && name_in(word, "global const shared local")))
            ptx_syntax_error(p);
        ptx_next(p);
        if (name_is(word, "attribute")) ptx_skip_past(p, ")");
        if (name_is(word, "align")) {
            uint32_t align = parse_alignment(p);
            if (!of_pointee) declared.align = align;
        }
    }
    if (!declared.type == !opaque) ptx_syntax_error(p);
    uint32_t natural = opaque ? 8 : (bits_of(declared.type) + 7) / 8 * declared.vector;
    declared.size = natural;
    if (declared.align < natural) declared.align = natural;
    return declared;
}

/* The name and dimensions. strides[i] is the size of one item inside i + 1 braces. */
static Declaration parse_declarator(Parser *p, Declaration declared) {
    declared.name = ptx_expect_kind(p, TOKEN_WORD);
    uint64_t extents[MAX_NESTING];
    for (; ptx_accept(p, "["); ptx_expect(p, "]")) {
        if (declared.rank == MAX_NESTING - 1) REJECT(p, "An array has too many dimensions");
        uint64_t extent = at_symbol(p, "]") ? 0 : ptx_parse_count(p, UINT64_MAX);
        if (!extent && declared.rank) REJECT(p, "Only the first dimension may be left open");
        extents[declared.rank++] = extent;
    }
    if (declared.vector > 1) {
        declared.size /= declared.vector;
        extents[declared.rank++] = declared.vector;
    }
    for (unsigned i = declared.rank; i-- > 0;) {
        declared.strides[i] = declared.size;
        if (extents[i] > MAX_VARIABLE_SIZE / declared.size)
            REJECT(p, "'%.*s' is too large", SHOW(declared.name));
        declared.size *= extents[i];
    }
    return declared;
}

Declaration ptx_parse_declaration(Parser *p) {
    return parse_declarator(p, parse_specifiers(p, true));
}

static Symbol *declare_register(Parser *p, const Declaration *declared, SymbolKind kind) {
    if (!declared->type || declared->rank > (declared->vector > 1))
        REJECT(p, "'%.*s' cannot be a register", SHOW(declared->name));
    Symbol *symbol = ptx_declare(p, declared->name, kind);
    symbol->type = declared->type == B128 ? B64 : declared->type;
    symbol->vector = declared->type == B128 ? 2 : declared->vector;
    return symbol;
}

static void declare_variable(Parser *p, Name name, Space space, Operand address) {
    Symbol *symbol = ptx_declare(p, name, SYMBOL_VARIABLE);
    symbol->space = space;
    symbol->address = address;
}

static Operand declare_in_frame(Parser *p, const Declaration *declared, Space space) {
    Function *function = p->function;
    uint64_t offset = align_up(p->frame_top, declared->align);
    if (offset + declared->size > MAX_FRAME_SIZE)
        REJECT(p, "'%.*s' is too large for the stack", SHOW(declared->name));
    p->frame_top = offset + declared->size;
    if (function->frame_bytes < p->frame_top) function->frame_bytes = p->frame_top;
    if (function->frame_align < declared->align) function->frame_align = declared->align;
    Operand address = {OPERAND_FRAME, 64, declared->size, offset};
    declare_variable(p, declared->name, space, address);
    return address;
}

Operand ptx_declare_in_function(Parser *p, const Declaration *declared, bool is_register) {
    if (!is_register) return declare_in_frame(p, declared, SPACE_PARAM);
    Symbol *symbol = declare_register(p, declared, SYMBOL_REGISTER);
    symbol->index = ptx_new_rows(p, symbol->vector);
    return whole_register(symbol);
}

static void store_initial(Parser *p, uint64_t offset, uint64_t value, unsigned size) {
    PtxModule *module = p->module;
    uint32_t variable = module->variables.count - 1;
    size_t runs = module->initial_runs.count;
    InitialRun *last = runs ? &module->initial_runs.items[runs - 1] : NULL;
    if (last && last->variable == variable && last->offset + last->length == offset)
        last->length += size;
    else APPEND(&p->failure, module->initial_runs, (InitialRun){variable, offset, size});
    for (; size; size--, value >>= 8) APPEND(&p->failure, module->initial_bytes, (uint8_t)value);
}

/* A variable or function, perhaps inside generic(), plus an offset. */
static Operand parse_initial_address(Parser *p) {
    Name name = ptx_expect_kind(p, TOKEN_WORD);
    if (name_is(name, "generic") && ptx_accept(p, "(")) {
        name = ptx_expect_kind(p, TOKEN_WORD);
        ptx_expect(p, ")");
    }
    const Symbol *symbol = ptx_lookup(p, name);
    if (!symbol) REJECT(p, "Unknown symbol '%.*s'", SHOW(name));
    Operand address = ptx_address_of(p, symbol);
    if (symbol->kind != SYMBOL_FUNCTION && address.kind != OPERAND_GLOBAL)
        REJECT(p, "The address of '%.*s' is not a constant", SHOW(name));
    address.value += ptx_parse_offset(p);
    return address;
}

static void parse_initial_value(Parser *p, Type type, uint64_t offset) {
    unsigned size = type == B128 ? 8 : bits_of(type) / 8, shift = 0;
    /* 0xFF00(x) picks one byte of x. */
    bool masked = at_kind(p, TOKEN_NUMBER) && token_is(ptx_peek_second(p), "(");
    if (masked) {
        uint64_t mask = ptx_parse_count(p, UINT64_MAX);
        while (shift < 64 && mask != UINT64_C(0xFF) << shift) shift += 8;
        if (shift == 64) REJECT(p, "A mask must select one byte");
        size = 1;
        ptx_expect(p, "(");
    }
    Operand value = {.kind = OPERAND_IMMEDIATE};
    if (at_kind(p, TOKEN_WORD)) value = parse_initial_address(p);
    else value.value = ptx_constant_as(p, ptx_parse_constant(p), masked ? U64 : type);
    if (masked) ptx_expect(p, ")");
    if (value.kind == OPERAND_IMMEDIATE) store_initial(p, offset, value.value >> shift, size);
    else APPEND(&p->failure, p->module->relocations,
                (Relocation){p->module->variables.count - 1, size, shift, offset, value});
}

/* Parses the item that starts at `offset`, inside `level` braces. Returns the bytes it covers. */
static uint64_t parse_initializer(Parser *p, const Declaration *declared, unsigned level,
                                  uint64_t offset) {
    if (level == declared->rank) {
        parse_initial_value(p, declared->type, offset);
        return declared->size;
    }
    uint64_t room = level            ? declared->strides[level - 1]
                    : declared->size ? declared->size
                                     : MAX_VARIABLE_SIZE;
    uint64_t used = 0;
    ptx_expect(p, "{");
    if (ptx_accept(p, "}")) return 0;
    do {
        if (used >= room) REJECT(p, "Too many initial values for '%.*s'", SHOW(declared->name));
        parse_initializer(p, declared, level + 1, offset + used);
        used += declared->strides[level];
    } while (ptx_accept(p, ","));
    ptx_expect(p, "}");
    return used;
}

static void define_module_variable(Parser *p, const Declaration *declared, Space space) {
    PtxModule *module = p->module;
    uint32_t index = module->variables.count;
    Name name = declared->name;
    PtxVariable info = {ptx_copy(&p->failure, &module->arena, name.text, name.length),
                        declared->size, declared->align, space == SPACE_CONST};
    APPEND(&p->failure, module->variables, (Variable){.info = info});
    declare_variable(p, name, space, (Operand){OPERAND_GLOBAL, 64, index, 0});
    if (ptx_accept(p, "=")) {
        uint64_t covered = parse_initializer(p, declared, 0, 0);
        if (!info.size) info.size = covered;
    }
    module->variables.items[index].info.size = info.size ? info.size : 1;
    if (info.constant) p->const_bytes = align_up(p->const_bytes, info.align) + info.size;
    if (p->const_bytes > MAX_CONST_BYTES)
        REJECT(p, "The module has more than %d bytes of constant data", MAX_CONST_BYTES);
}

static void define_variable(Parser *p, const Declaration *declared, Space space, bool is_extern) {
    if (declared->type == PRED) REJECT(p, "A predicate must be a register");
    if (!declared->type || (is_extern && space != SPACE_SHARED)) {
        ptx_declare(p, declared->name, SYMBOL_OPAQUE);
        if (ptx_accept(p, "=")) ptx_skip_past(p, "}");
    } else if (space == SPACE_SHARED) {
        Operand address = {OPERAND_SHARED, 64, p->module->shared.count, 0};
        APPEND(&p->failure, p->module->shared, (SharedVariable){declared->size, declared->align});
        declare_variable(p, declared->name, space, address);
    } else if (space == SPACE_GLOBAL || space == SPACE_CONST) {
        define_module_variable(p, declared, space);
    } else {
        declare_in_frame(p, declared, space);
    }
}

static void define_range(Parser *p, const Declaration *declared, bool of_registers) {
    Symbol *range = of_registers ? declare_register(p, declared, SYMBOL_REGISTERS)
                                 : ptx_declare(p, declared->name, SYMBOL_REGISTERS);
    ptx_expect(p, "<");
    range->size = ptx_parse_count(p, UINT32_MAX);
    ptx_expect(p, ">");
}

bool ptx_parse_variables(Parser *p, bool is_extern) {
    /* In the order of Space, with registers in the place of the generic space. */
    int space = ptx_position(p->lexer.token.text, name_of("reg global const shared local param"), ' ');
    if (!at_kind(p, TOKEN_DIRECTIVE) || space < 0) return false;
    if (!p->function && (space == SPACE_GENERIC || space >= SPACE_LOCAL))
        REJECT(p, "A .%.*s variable must be inside a function", SHOW(p->lexer.token.text));
    ptx_next(p);
    Declaration specifiers = parse_specifiers(p, false);
    do {
        Declaration declared = parse_declarator(p, specifiers);
        if (at_symbol(p, "<")) define_range(p, &declared, space == SPACE_GENERIC);
        else if (space == SPACE_GENERIC) ptx_declare_in_function(p, &declared, true);
        else define_variable(p, &declared, space, is_extern);
    } while (ptx_accept(p, ","));
    ptx_expect(p, ";");
    return true;
}

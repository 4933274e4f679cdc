/* Parses an instruction's guard and operands, as its form prescribes. */
#include "ptx/parse/parser.h"

enum { MAX_CALL_OPERANDS = 4096, MAX_MNEMONIC = 256 };

/* What an operand must be. */
typedef struct {
    Type type;
    bool is_dest, may_be_wider;
} Wanted;

static const Operand SINK = {OPERAND_REGISTER, 64, ROW_SINK, 0};

static void add_operand(Parser *p, Operand operand) { APPEND(&p->failure, p->operands, operand); }

/* For operands that ptxas takes and the engine does not. It costs the function, not the module. */
static _Noreturn void abandon(Parser *p, Name what) {
    ptx_refuse_function(p, p->function, what, p->lexer.token.line);
    ptx_skip_past(p, ";");
    longjmp(p->abandon, 1);
}

static void check_not_indexed(Parser *p) {
    const Symbol *symbol = at_kind(p, TOKEN_WORD) ? ptx_lookup(p, p->lexer.token.text) : NULL;
    if (symbol && symbol->kind == SYMBOL_VARIABLE && token_is(ptx_peek_second(p), "["))
        abandon(p, name_of("array[index]"));
}

static Type bit_type(unsigned bits) {
    return bits == 8 ? B8 : bits == 16 ? B16 : bits == 32 ? B32 : B64;
}

static Operand register_operand(Parser *p, const Symbol *symbol, unsigned element, Wanted wanted) {
    unsigned bits = bits_of(symbol->type), needed = bits_of(wanted.type);
    if (wanted.type && (bits < needed || (bits > needed && !wanted.may_be_wider)))
        REJECT(p, "A .%s register cannot be a .%s operand", ptx_types[symbol->type].name,
               ptx_types[wanted.type].name);
    return (Operand){OPERAND_REGISTER, bits, symbol->index + element, 0};
}

/* Which element of a vector register a suffix, such as the x of %v.x, selects. */
static unsigned element_named(Parser *p, const Symbol *symbol, Name suffix) {
    if (symbol->vector == 1 && !suffix.length) return 0;
    int position = ptx_position(suffix, name_of("x y z w r g b a"), ' ');
    if (position < 0 || symbol->vector == 1 || (unsigned)position % 4 >= symbol->vector)
        ptx_syntax_error(p);
    return position % 4;
}

/* A register, a special register, or the address of a symbol, whose space is then reported. */
static Operand parse_name(Parser *p, Wanted wanted, Space *space) {
    Name word = p->lexer.token.text, suffix = word;
    const Symbol *symbol = ptx_lookup(p, ptx_split(&suffix, '.'));
    bool is_register = symbol && symbol->kind == SYMBOL_REGISTER;
    Operand operand = {.kind = OPERAND_SPECIAL};
    if (is_register) {
        operand = register_operand(p, symbol, element_named(p, symbol, suffix), wanted);
    } else if (symbol ? suffix.length > 0 : !ptx_find_special(word, &operand.index)) {
        REJECT(p, "Unknown symbol '%.*s'", SHOW(word));
    } else if (symbol && symbol->kind == SYMBOL_OPAQUE) {
        abandon(p, word);
    } else if (wanted.is_dest) {
        REJECT(p, "'%.*s' cannot be a destination", SHOW(word));
    } else {
        if (symbol) {
            check_not_indexed(p);
            operand = ptx_address_of(p, symbol);
            *space = symbol->space;
        }
        operand.bits = wanted.type ? bits_of(wanted.type) : 64;
    }
    ptx_next(p);
    if (wanted.is_dest) return operand;
    uint64_t offset = ptx_parse_offset(p);
    if (offset && is_register) operand.kind = OPERAND_DISPLACED;
    operand.value += offset;
    return operand;
}

static Operand parse_value(Parser *p, Wanted wanted, Space *space) {
    Token token = p->lexer.token;
    if (wanted.is_dest && name_is(token.text, "_")) {
        ptx_next(p);
        return SINK;
    }
    if (token.kind == TOKEN_WORD && !name_is(token.text, "WARP_SZ"))
        return parse_name(p, wanted, space);
    if (wanted.is_dest) ptx_syntax_error(p);
    if (wanted.type == PRED && at_symbol(p, "!") && ptx_peek_second(p).kind == TOKEN_WORD) {
        ptx_next(p);
        Operand predicate = parse_name(p, (Wanted){PRED, .is_dest = true}, space);
        predicate.kind = OPERAND_NEGATED;
        return predicate;
    }
    Constant constant = ptx_parse_constant(p);
    Type type = wanted.type ? wanted.type : constant.kind == CONSTANT_SINGLE ? B32 : B64;
    return (Operand){OPERAND_IMMEDIATE, bits_of(type), 0, ptx_constant_as(p, constant, type)};
}

static void parse_scalar(Parser *p, Wanted wanted) {
    Space space;
    bool braced = ptx_accept(p, "{");
    add_operand(p, parse_value(p, wanted, &space));
    if (braced) ptx_expect(p, "}");
}

/* The vector register that the next token names as a whole, or NULL. */
static const Symbol *whole_vector(Parser *p) {
    const Symbol *symbol = at_kind(p, TOKEN_WORD) ? ptx_lookup(p, p->lexer.token.text) : NULL;
    return symbol && symbol->kind == SYMBOL_REGISTER && symbol->vector > 1 ? symbol : NULL;
}

static void parse_vector(Parser *p, Wanted wanted, unsigned count) {
    const Symbol *symbol = whole_vector(p);
    uint32_t special;
    if (count == 1) {
        parse_scalar(p, wanted);
    } else if (count == 4 && !wanted.is_dest && ptx_find_special_element(p->lexer.token.text, 0, &special)) {
        for (unsigned i = 0; i < count; i++) {
            ptx_find_special_element(p->lexer.token.text, i, &special);
            add_operand(p, (Operand){OPERAND_SPECIAL, bits_of(wanted.type), special, 0});
        }
        ptx_next(p);
    } else if (symbol && symbol->vector == count) {
        for (unsigned i = 0; i < count; i++) add_operand(p, register_operand(p, symbol, i, wanted));
        ptx_next(p);
    } else {
        for (unsigned i = 0; i < count; i++) {
            ptx_expect(p, i ? "," : "{");
            parse_scalar(p, wanted);
        }
        ptx_expect(p, "}");
    }
}

void ptx_parse_values(Parser *p, Type type, bool is_dest, unsigned count) {
    parse_vector(p, (Wanted){.type = type, .is_dest = is_dest}, count);
}

uint32_t ptx_parse_immediate(Parser *p) {
    parse_scalar(p, (Wanted){.type = U32});
    const Operand *operand = &p->operands.items[p->operands.count - 1];
    if (operand->kind != OPERAND_IMMEDIATE) REJECT(p, "An operand must be a constant");
    return operand->value;
}

static void parse_register_count(Parser *p) {
    uint32_t count = ptx_parse_immediate(p);
    if (count < 24 || count > 256 || count % 8)
        REJECT(p, "A count of registers must be a multiple of 8, from 24 to 256");
}

static unsigned count_parts(Parser *p) {
    const Symbol *symbol = whole_vector(p);
    if (symbol) return symbol->vector;
    if (!at_symbol(p, "{")) return 1;
    Lexer start = p->lexer;
    unsigned count = 1;
    while (!at_symbol(p, "}") && !at_symbol(p, ";") && !at_kind(p, TOKEN_END))
        count += token_is(ptx_next(p), ",");
    p->lexer = start;
    return count;
}

static void parse_parts(Parser *p, Wanted wanted) {
    unsigned count = count_parts(p), bits = bits_of(wanted.type) / count;
    if (count > 1) {
        bool already_split = p->operands.count > 1;
        if ((count != 2 && count != 4) || bits < 8 || already_split || !(T(wanted.type) & BIT_TYPES))
            REJECT(p, "A .%s cannot be split in %u here", ptx_types[wanted.type].name, count);
        wanted.type = bit_type(bits);
    }
    parse_vector(p, wanted, count);
}

static void parse_address(Parser *p, Space accessed) {
    Space space = SPACE_GENERIC;
    if (!at_symbol(p, "[")) check_not_indexed(p);
    ptx_expect(p, "[");
    Operand address = parse_value(p, (Wanted){0}, &space);
    if (address.bits == 16) abandon(p, name_of("[16-bit address]"));
    if (address.bits < 32 || address.bits > 64) REJECT(p, "An address needs 32 or 64 bits");
    /* A function's parameters are on the stack, whichever way they are reached. */
    if (address.kind == OPERAND_FRAME && accessed != SPACE_PARAM) space = SPACE_LOCAL;
    if (accessed == SPACE_GENERIC) address.value += window_of(space);
    else if (space != SPACE_GENERIC && space != accessed)
        REJECT(p, "The variable is not in the state space that the instruction names");
    add_operand(p, address);
    ptx_expect(p, "]");
    if (ptx_accept_directive(p, "unified")) abandon(p, name_of(".unified"));
}

/* Whether an operand comes before the cache policy, or else before the end. */
static bool source_size_follows(Parser *p, const Instruction *in) {
    Lexer start = p->lexer;
    unsigned commas = 0;
    while (!at_symbol(p, ";") && !at_kind(p, TOKEN_END)) commas += token_is(ptx_next(p), ",");
    p->lexer = start;
    return commas > (in->flags & FLAG_CACHE_POLICY ? 1u : 0u);
}

/* The last of the four operands is the source's size, or a predicate that says to ignore it. */
static void parse_copy(Parser *p, const Instruction *in) {
    if (in->space != SPACE_GLOBAL) REJECT(p, "An asynchronous copy is to .shared from .global");
    parse_address(p, SPACE_SHARED);
    ptx_expect(p, ",");
    parse_address(p, SPACE_GLOBAL);
    ptx_expect(p, ",");
    uint32_t size = ptx_parse_immediate(p);
    if (size != 16 && (in->variant || (size != 4 && size != 8)))
        REJECT(p, "An asynchronous copy has 16 bytes or, with .ca, 4 or 8");
    if (!source_size_follows(p, in)) return add_operand(p, (Operand){OPERAND_IMMEDIATE, 32, 0, size});
    ptx_expect(p, ",");
    const Symbol *symbol = ptx_lookup(p, p->lexer.token.text);
    bool is_predicate = at_symbol(p, "!") || (symbol && symbol->type == PRED);
    parse_scalar(p, (Wanted){.type = is_predicate ? PRED : U32});
    const Operand *last = &p->operands.items[p->operands.count - 1];
    if (last->kind == OPERAND_IMMEDIATE && last->value > size)
        REJECT(p, "A copy's source is larger than its %u bytes", size);
}

static void parse_targets(Parser *p) {
    Name name = ptx_expect_kind(p, TOKEN_WORD);
    const Symbol *list = ptx_lookup(p, name);
    if (!list || list->kind != SYMBOL_TARGETS)
        REJECT(p, "'%.*s' is not a list of branch targets", SHOW(name));
    add_operand(p, (Operand){OPERAND_IMMEDIATE, 32, list->size, list->index});
}

static void parse_call_list(Parser *p, bool is_dest) {
    ptx_expect(p, "(");
    if (ptx_accept(p, ")")) return;
    do {
        if (p->operands.count > MAX_CALL_OPERANDS) REJECT(p, "A call has too many arguments");
        const Symbol *symbol = ptx_lookup(p, p->lexer.token.text);
        if (symbol && symbol->space == SPACE_PARAM && symbol->address.kind == OPERAND_FRAME) {
            add_operand(p, symbol->address);
            ptx_next(p);
        } else if (whole_vector(p)) {
            add_operand(p, whole_register(symbol));
            ptx_next(p);
        } else {
            parse_scalar(p, (Wanted){.is_dest = is_dest});
        }
    } while (ptx_accept(p, ","));
    ptx_expect(p, ")");
}

static bool vectors_fit(const Parser *p, const Function *function) {
    for (unsigned i = 0; i < function->formal_count; i++) {
        const Operand *formal = &function->formals[i];
        const Operand *actual = &p->operands.items[i + (i >= function->result_count)];
        if ((formal->kind == OPERAND_VECTOR || actual->kind == OPERAND_VECTOR) &&
            operand_size(formal) != operand_size(actual))
            return false;
    }
    return true;
}

/* The operands become: results, the function's address, arguments. */
static void parse_call(Parser *p, Instruction *in) {
    if (at_symbol(p, "(")) {
        parse_call_list(p, true);
        ptx_expect(p, ",");
    }
    in->dest_count = p->operands.count;
    const Symbol *callee = ptx_lookup(p, p->lexer.token.text);
    bool direct = callee && callee->kind == SYMBOL_FUNCTION;
    ptx_note_use(p, direct ? (Use){.kind = USE_CALL, .target = callee->index}
                           : (Use){.kind = USE_INDIRECT_CALL});
    if (direct) {
        add_operand(p, callee->address);
        ptx_next(p);
    } else {
        parse_scalar(p, (Wanted){.type = B64});
    }
    if (at_symbol(p, ",") && token_is(ptx_peek_second(p), "(")) {
        ptx_next(p);
        parse_call_list(p, false);
    }
    if (direct) {
        const Function *function = p->module->functions.items[callee->index];
        /* A last parameter that is an array without a size may be left out. */
        size_t next = p->operands.count - 1;
        if (next + 1 == function->formal_count && function->formals[next].kind == OPERAND_FRAME &&
            !function->formals[next].index)
            add_operand(p, (Operand){.kind = OPERAND_ABSENT});
        if (function->is_kernel || function->result_count != in->dest_count ||
            function->formal_count != p->operands.count - 1 || !vectors_fit(p, function))
            REJECT(p, "The call does not match the declaration of '%s'", function->name);
    } else {
        ptx_expect(p, ",");
        Name prototype = ptx_expect_kind(p, TOKEN_WORD);
        if (!ptx_lookup(p, prototype)) REJECT(p, "Unknown symbol '%.*s'", SHOW(prototype));
    }
}

static void parse_operand(Parser *p, Instruction *in, char letter) {
    Wanted wanted = {.type = in->type, .is_dest = letter < 'a'};
    Token token = p->lexer.token;
    unsigned count = 1;
    switch (letter | 0x20) {
    case 'a': parse_address(p, in->space); return;
    case 'b': parse_copy(p, in); return;
    case 'c': parse_call(p, in); return;
    case 'e': ptx_parse_product_operands(p, in); return;
    case 'f': ptx_parse_fragment(p, in, in->variant, wanted.is_dest); return;
    case 'i': ptx_parse_immediate(p); return;
    case 'k': parse_register_count(p); return;
    case 'j': parse_targets(p); return;
    case 'x': parse_parts(p, wanted); return;
    case 's': wanted.type = in->source_type; break;
    case 'w': wanted.type = bit_type(2 * bits_of(in->type)); break;
    case 'y':
        if (memchr(token.text.text, '.', token.text.length) && token.kind == TOKEN_WORD) {
            ptx_refuse_function(p, p->function, ptx_next(p).text, token.line);
            return;
        }
        __attribute__((fallthrough));
    case 'u': wanted.type = B32; break;
    case 'h':
    case 'q': wanted.type = B64; break;
    case 'p': wanted.type = PRED; break;
    case 'n': wanted.type = NO_TYPE; break;
    case 'r': wanted = (Wanted){wanted.is_dest ? in->type : in->source_type, wanted.is_dest, true};
        break;
    case 'v':
        if (in->source_type == B128 && count_parts(p) == 4) abandon(p, name_of(".b128 in four parts"));
        wanted.may_be_wider = true;
        count = in->vector;
        break;
    case 'm':
        wanted.type = B32;
        count = in->vector;
        break;
    }
    parse_vector(p, wanted, count);
}

/* An optional operand is never a predicate, but one may follow it. */
static bool optional_operand_follows(Parser *p) {
    if (!at_symbol(p, ",")) return false;
    Token next = ptx_peek_second(p);
    const Symbol *symbol = ptx_lookup(p, next.text);
    return !token_is(next, "!") && !(symbol && symbol->type == PRED);
}

static void parse_operands(Parser *p, Instruction *in, const char *letters) {
    for (const char *letter = letters; *letter; letter++) {
        if (*letter == 'h' && !(in->flags & FLAG_CACHE_POLICY)) continue;
        if (*letter == '|') {
            if (ptx_accept(p, "|")) parse_operand(p, in, 'P');
            else add_operand(p, SINK);
        } else if (*letter == '?' && (letter++, !optional_operand_follows(p))) {
            add_operand(p, (Operand){.kind = OPERAND_ABSENT});
        } else {
            if (letter > letters) ptx_expect(p, ",");
            parse_operand(p, in, *letter);
        }
        if (*letter == '|' || *letter < 'a') in->dest_count = p->operands.count;
    }
}

void ptx_emit(Parser *p, Instruction in) { APPEND(&p->failure, p->module->code, in); }

/* The operand of a branch to the label that comes next in the text. */
static Operand *parse_label(Parser *p) {
    Operand *target = ptx_allocate(&p->failure, &p->module->arena, sizeof *target);
    uint32_t line = p->lexer.token.line;
    APPEND(&p->failure, p->label_uses, (LabelUse){ptx_expect_kind(p, TOKEN_WORD), line, target});
    return target;
}

/* The list becomes a table of branches, after a branch that steps over it. */
void ptx_parse_branch_targets(Parser *p, Name name) {
    Operand *end = ptx_allocate(&p->failure, &p->module->arena, sizeof *end);
    Instruction branch = {.run = ptx_branch, .operands = end, .operand_count = 1,
                          .line = p->lexer.token.line, .flow = FLOW_JUMPS};
    ptx_emit(p, branch);
    branch.flow |= FLOW_ON; /* so that the first entry leads to all the targets */
    Symbol *list = ptx_declare(p, name, SYMBOL_TARGETS);
    list->index = p->module->code.count;
    do {
        if (token_is(ptx_peek_second(p), "<")) {
            ptx_refuse_function(p, p->function, name_of("label<count>"), branch.line);
            ptx_skip_past(p, ">");
            continue;
        }
        branch.operands = parse_label(p);
        ptx_emit(p, branch);
        list->size++;
    } while (ptx_accept(p, ","));
    ptx_expect(p, ";");
    end->value = p->module->code.count;
}

/* Leaves the mnemonic's last token as the next one, so that errors name its line. */
static Name join_mnemonic(Parser *p) {
    if (!at_kind(p, TOKEN_WORD)) ptx_syntax_error(p);
    if (ptx_peek_second(p).kind != TOKEN_DIRECTIVE) return p->lexer.token.text;
    char joined[MAX_MNEMONIC];
    for (size_t length = 0;; ptx_next(p)) {
        Name part = p->lexer.token.text;
        if (part.length >= sizeof joined - length) ptx_syntax_error(p);
        memcpy(joined + length, part.text, part.length);
        length += part.length;
        if (ptx_peek_second(p).kind != TOKEN_DIRECTIVE)
            return (Name){ptx_copy(&p->failure, &p->scratch, joined, length), length};
        joined[length++] = '.';
    }
}

static void parse_guarded_instruction(Parser *p) {
    Operand guard = SINK;
    bool negated = false;
    if (ptx_accept(p, "@")) {
        negated = ptx_accept(p, "!");
        if (!at_kind(p, TOKEN_WORD)) ptx_syntax_error(p);
        guard = parse_name(p, (Wanted){PRED, .is_dest = true}, NULL);
    }
    Instruction in;
    Name mnemonic = join_mnemonic(p);
    const Form *form = ptx_decode_mnemonic(p, mnemonic, &in);
    in.line = ptx_next(p).line;
    in.guard = guard.index;
    in.guard_negated = negated;
    if (in.guard != ROW_SINK) in.flow |= FLOW_ON;
    unsigned used = p->used_bytes_mask ? 32 - __builtin_clz(p->used_bytes_mask) : 0;
    p->used_bytes_mask = 0;
    if (form && used && !strcmp(form->opcode, "ld") && used < bits_of(in.type) / 8 * in.vector) {
        in.run = ptx_load_used_bytes;
        in.used_bytes = used;
    }
    if (!form) {
        ptx_refuse_function(p, p->function, mnemonic, in.line);
        ptx_skip_past(p, ";");
        return; /* a refused function is never entered */
    }
    if (form->operands[0] == 'l') {
        in.operands = parse_label(p);
        in.operand_count = 1;
    } else {
        p->operands.count = 0;
        parse_operands(p, &in, form->operands);
        in.operand_count = p->operands.count;
        in.operands = ptx_copy(&p->failure, &p->module->arena, p->operands.items,
                               p->operands.count * sizeof(Operand));
    }
    ptx_expect(p, ";");
    ptx_emit(p, in);
}

void ptx_parse_instruction(Parser *p) {
    if (!setjmp(p->abandon)) parse_guarded_instruction(p);
}

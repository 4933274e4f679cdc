/* Scopes, and the names declared in them. */
#include <stdio.h>

#include "ptx/parse/parser.h"

/* Tags in Parser.names. The registers that a range stands for are tagged with its address. */
enum { TAG_NAME, TAG_RANGE, TAG_LABEL };

static uintptr_t tag_of(SymbolKind kind) {
    return kind == SYMBOL_REGISTERS ? TAG_RANGE : kind == SYMBOL_LABEL ? TAG_LABEL : TAG_NAME;
}

Scope ptx_open_scope(Parser *p) {
    if (++p->depth > MAX_NESTING) REJECT(p, "Blocks are nested more than %d deep", MAX_NESTING);
    return (Scope){p->symbols.count, p->label_uses.count, p->frame_top};
}

/* A label may come after its use, so each use waits for the end of a scope that declares it. */
static void resolve_labels(Parser *p, size_t first) {
    size_t waiting = first;
    for (size_t i = first; i < p->label_uses.count; i++) {
        LabelUse use = p->label_uses.items[i];
        const Symbol *label = ptx_map_get(&p->names, use.name, TAG_LABEL);
        if (label && label->depth == p->depth) use.operand->value = label->index;
        else if (p->depth > 1) p->label_uses.items[waiting++] = use;
        else REJECT_AT(p, use.line, "Unknown label '%.*s'", SHOW(use.name));
    }
    p->label_uses.count = waiting;
}

void ptx_close_scope(Parser *p, Scope scope) {
    resolve_labels(p, scope.label_use_count);
    while (p->symbols.count > scope.symbol_count) {
        const Symbol *symbol = p->symbols.items[--p->symbols.count];
        ptx_map_set(&p->failure, &p->names, symbol->name, tag_of(symbol->kind), symbol->shadowed);
    }
    p->frame_top = scope.frame_top;
    p->depth--;
}

Symbol *ptx_declare(Parser *p, Name name, SymbolKind kind) {
    Symbol *outer = ptx_map_get(&p->names, name, tag_of(kind));
    if (outer && outer->depth == p->depth && outer->kind != SYMBOL_OPAQUE)
        REJECT(p, "Duplicate definition of '%.*s'", SHOW(name));
    if (memchr(name.text, '.', name.length)) REJECT(p, "'%.*s' is not a name", SHOW(name));
    Symbol *symbol = ptx_allocate(&p->failure, &p->scratch, sizeof *symbol);
    *symbol = (Symbol){.name = name, .kind = kind, .depth = p->depth, .shadowed = outer};
    APPEND(&p->failure, p->symbols, symbol);
    ptx_map_set(&p->failure, &p->names, name, tag_of(kind), symbol);
    return symbol;
}

uint32_t ptx_new_rows(Parser *p, unsigned count) {
    p->function->row_count += count;
    return p->function->row_count - count;
}

/* The innermost range, such as %r<9>, that includes `name`. */
static Symbol *find_range(Parser *p, Name name) {
    Name stem = name;
    uint64_t number = 0;
    for (uint64_t scale = 1; stem.length > 1 && scale <= UINT32_MAX; scale *= 10) {
        char digit = stem.text[stem.length - 1];
        if (digit < '0' || digit > '9') break;
        number += scale * (digit - '0');
        stem.length--;
    }
    size_t digits = name.length - stem.length;
    if (!digits || (digits > 1 && name.text[stem.length] == '0')) return NULL;
    Symbol *range = ptx_map_get(&p->names, stem, TAG_RANGE);
    while (range && number >= range->size) range = range->shadowed;
    return range;
}

Symbol *ptx_lookup(Parser *p, Name name) {
    Symbol *symbol = ptx_map_get(&p->names, name, TAG_NAME), *range = find_range(p, name);
    if (!range || (symbol && symbol->depth >= range->depth)) return symbol;
    /* A range's registers get rows at first use, so a huge one costs nothing. */
    symbol = ptx_map_get(&p->names, name, (uintptr_t)range);
    if (!symbol) {
        symbol = ptx_copy(&p->failure, &p->scratch, range, sizeof *range);
        symbol->kind = range->type ? SYMBOL_REGISTER : SYMBOL_OPAQUE;
        if (range->type) symbol->index = ptx_new_rows(p, range->vector);
        ptx_map_set(&p->failure, &p->names, name, (uintptr_t)range, symbol);
    }
    return symbol;
}

void ptx_note_use(Parser *p, Use use) {
    use.line = p->lexer.token.line;
    APPEND(&p->failure, p->uses, use);
}

Operand ptx_address_of(Parser *p, const Symbol *symbol) {
    if (symbol->kind == SYMBOL_FUNCTION) {
        p->links.items[symbol->index].address_taken = true;
    } else if (symbol->kind == SYMBOL_OPAQUE && p->function) {
        ptx_refuse_function(p, p->function, symbol->name, p->lexer.token.line);
    } else if (symbol->kind != SYMBOL_VARIABLE) {
        REJECT(p, "'%.*s' has no address", SHOW(symbol->name));
    } else if (symbol->space == SPACE_SHARED) {
        ptx_note_use(p, (Use){.kind = USE_SHARED, .target = symbol->address.index});
    }
    return symbol->address;
}

void ptx_refuse_function(Parser *p, Function *function, Name what, uint32_t line) {
    if (function->refusal) return;
    char text[PTX_LOG_SIZE];
    int length = snprintf(text, sizeof text, "the emulator does not support '%.*s' (PTX line %u)",
                          SHOW(what), line);
    function->refusal = ptx_copy(&p->failure, &p->module->arena, text, length);
}

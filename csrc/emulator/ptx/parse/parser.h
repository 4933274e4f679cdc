/* The front end's state, shared by the files of parse/. It makes one pass over the text. */
#ifndef GPUISO_EMULATOR_PTX_PARSER_H
#define GPUISO_EMULATOR_PTX_PARSER_H

#include "ptx/program.h"

enum { MAX_NESTING = 64 }; /* of blocks, expressions and initializers */

typedef enum {
    TOKEN_END,
    TOKEN_WORD,      /* with any dotted suffixes: ld.global.f32, %tid.x */
    TOKEN_DIRECTIVE, /* its text leaves out the dot */
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_SYMBOL,
} TokenKind;

typedef struct {
    TokenKind kind;
    Name text;
    uint32_t line;
} Token;

typedef struct {
    const char *cursor, *end;
    Token token; /* the next one to be consumed */
} Lexer;

typedef enum {
    SYMBOL_REGISTER,  /* `index` is its first row */
    SYMBOL_REGISTERS, /* %r<size>; without a type, variables, which are out of scope */
    SYMBOL_VARIABLE,  /* at `address` in `space` */
    SYMBOL_FUNCTION,  /* module function `index` */
    SYMBOL_LABEL,     /* at pc `index` */
    SYMBOL_TARGETS,   /* `size` branches from pc `index` on */
    SYMBOL_PROTOTYPE,
    SYMBOL_OPAQUE, /* a texture, sampler or surface, or a variable of another module */
} SymbolKind;

typedef struct Symbol {
    Name name;
    SymbolKind kind;
    Type type;
    Space space;
    unsigned vector, depth;
    uint32_t index;
    uint64_t size;
    Operand address;
    struct Symbol *shadowed;
} Symbol;

/* What a function refers to, for the linker. */
typedef struct {
    enum { USE_CALL, USE_INDIRECT_CALL, USE_SHARED } kind;
    uint32_t target, line;
} Use;

typedef struct {
    size_t first_use, use_count;
    uint32_t alias;      /* 1 + the function that this one stands for, or 0 */
    uint32_t visited_by; /* 1 + the last kernel found to reach it */
    bool address_taken;
} LinkInfo;

typedef struct {
    Name name;
    uint32_t line;
    Operand *operand;
} LabelUse;

/* An instruction, in the search that ranks them. */
typedef struct {
    uint32_t jumper, next_jumper; /* lists the branches to an instruction */
    uint32_t successor;           /* through which the search came */
    bool from_previous, seen;
} FlowNode;

typedef struct {
    size_t symbol_count, label_use_count;
    uint32_t frame_top;
} Scope;

/* A variable or a parameter, as written. */
typedef struct {
    Name name;
    Type type;
    unsigned vector, rank;
    uint32_t align;
    uint64_t size; /* 0 if the first dimension is left open */
    uint64_t strides[MAX_NESTING];
} Declaration;

typedef struct {
    enum { CONSTANT_INTEGER, CONSTANT_SINGLE, CONSTANT_DOUBLE } kind;
    bool is_unsigned;
    uint64_t bits;
} Constant;

typedef struct {
    Failure failure;
    jmp_buf abandon; /* leaves an instruction whose operands are valid but out of scope */
    Lexer lexer;
    PtxModule *module;
    unsigned version, target_sm; /* each as 10 * major + minor */
    bool target_is_specific;     /* to an architecture or a family, as sm_90a is */
    Arena scratch;
    Map names, mnemonics;
    unsigned depth; /* of scopes; the module's is 0 */
    VECTOR(Symbol *) symbols; /* those in scope, outermost first */
    VECTOR(LabelUse) label_uses;
    VECTOR(Operand) operands; /* of the instruction or signature being parsed */
    VECTOR(PtxParam) params;
    VECTOR(FlowNode) nodes;
    VECTOR(Use) uses;
    VECTOR(LinkInfo) links; /* one for each function */
    VECTOR(uint32_t) worklist;
    VECTOR(SharedSlot) shared_slots;
    Function *function; /* the one being parsed */
    uint32_t frame_top;
    uint64_t const_bytes;
    uint32_t used_bytes_mask; /* from a pragma, for the next instruction; or 0 */
} Parser;

#define REJECT_AT(p, line, ...) ptx_fail(&(p)->failure, PTX_LOAD_INVALID, line, __VA_ARGS__)
#define REJECT(p, ...) REJECT_AT(p, (p)->lexer.token.line, __VA_ARGS__)

/* lexer.c */
Token ptx_next(Parser *p);
Token ptx_peek_second(Parser *p);
bool ptx_accept(Parser *p, const char *symbol);
bool ptx_accept_directive(Parser *p, const char *name);
void ptx_expect(Parser *p, const char *symbol);
Name ptx_expect_kind(Parser *p, TokenKind kind);
void ptx_skip_past(Parser *p, const char *symbol);
_Noreturn void ptx_syntax_error(Parser *p);

static inline bool at_kind(const Parser *p, TokenKind kind) { return p->lexer.token.kind == kind; }

static inline bool token_is(Token token, const char *symbol) {
    return token.kind == TOKEN_SYMBOL && name_is(token.text, symbol);
}

static inline bool at_symbol(const Parser *p, const char *symbol) {
    return token_is(p->lexer.token, symbol);
}

/* constants.c */
Constant ptx_parse_constant(Parser *p);
uint64_t ptx_parse_count(Parser *p, uint64_t limit); /* one integer literal */
uint64_t ptx_parse_offset(Parser *p);                /* "+ n" or "- n", if one follows */
uint64_t ptx_constant_as(Parser *p, Constant constant, Type type);

/* A register as a whole, as calls and formals have it. */
static inline Operand whole_register(const Symbol *symbol) {
    if (symbol->vector == 1) return (Operand){OPERAND_REGISTER, bits_of(symbol->type), symbol->index, 0};
    return (Operand){OPERAND_VECTOR, bits_of(symbol->type), symbol->index, symbol->vector};
}

/* symbols.c */
Scope ptx_open_scope(Parser *p);
void ptx_close_scope(Parser *p, Scope scope);
Symbol *ptx_declare(Parser *p, Name name, SymbolKind kind);
Symbol *ptx_lookup(Parser *p, Name name); /* or NULL */
uint32_t ptx_new_rows(Parser *p, unsigned count);
void ptx_note_use(Parser *p, Use use);
Operand ptx_address_of(Parser *p, const Symbol *symbol);
void ptx_refuse_function(Parser *p, Function *function, Name what, uint32_t line);

/* variables.c */
Declaration ptx_parse_declaration(Parser *p);
Operand ptx_declare_in_function(Parser *p, const Declaration *declaration, bool is_register);
bool ptx_parse_variables(Parser *p, bool is_extern); /* false if none starts here */

/* mnemonics.c: fills in what the mnemonic says. NULL means valid but out of scope. */
const Form *ptx_decode_mnemonic(Parser *p, Name mnemonic, Instruction *in);

/* instructions.c */
void ptx_parse_instruction(Parser *p);
void ptx_parse_branch_targets(Parser *p, Name name);
void ptx_parse_values(Parser *p, Type type, bool is_dest, unsigned count); /* a vector, if several */
uint32_t ptx_parse_immediate(Parser *p);
void ptx_emit(Parser *p, Instruction in);

/* products.c */
bool ptx_names_product(Name mnemonic);
const Form *ptx_decode_product(Parser *p, Name mnemonic, Instruction *in); /* as ptx_decode_mnemonic */
void ptx_parse_fragment(Parser *p, const Instruction *in, unsigned matrix, bool is_dest);
void ptx_parse_product_operands(Parser *p, Instruction *in);
void ptx_guard_accumulators(Parser *p, uint32_t first_pc); /* of the function that ends here */

/* functions.c */
void ptx_parse_function(Parser *p, bool is_kernel);
bool ptx_skip_annotation(Parser *p); /* .file, .loc, .section or .pragma, if one starts here */

/* ranks.c: for the instructions from `first_pc` on, which are one function. */
void ptx_rank_instructions(Parser *p, uint32_t first_pc);
/* A node for each of the function's instructions, `seen` if one that runs `goal` can follow it. */
const FlowNode *ptx_find_ways_to(Parser *p, uint32_t first_pc, Handler *goal);

/* link.c */
void ptx_link(Parser *p, size_t text_length);

#endif

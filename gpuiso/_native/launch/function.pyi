from typing import final

@final
class Function: ...

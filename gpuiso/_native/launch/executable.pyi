from typing import final

@final
class Executable: ...

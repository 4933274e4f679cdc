from typing import final

@final
class Export: ...

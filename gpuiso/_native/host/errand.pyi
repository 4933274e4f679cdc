from typing import final

@final
class Errand: ...

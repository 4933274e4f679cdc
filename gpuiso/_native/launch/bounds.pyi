from typing import final

@final
class Bounds: ...

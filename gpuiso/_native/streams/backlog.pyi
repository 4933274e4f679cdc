from typing import final

@final
class Waiting: ...

@final
class Backlog: ...

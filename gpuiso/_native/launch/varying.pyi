from typing import final

@final
class Use: ...

@final
class Snapshot: ...

@final
class Follower: ...

from typing import final

@final
class StreamState: ...

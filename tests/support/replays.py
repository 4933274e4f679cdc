"""The ways to launch again with the same arguments. Each gives the call that does so."""


def captured(tenant, launcher, *args, **meta):
    with tenant.capture() as graph:
        launcher(*args, **meta)
    return graph.launch


FORMS = {
    "captured": captured,
    "bound": lambda tenant, launcher, *args, **meta: launcher.bind(*args, **meta),
    "plain": lambda tenant, launcher, *args, **meta: lambda: launcher(*args, **meta),
}

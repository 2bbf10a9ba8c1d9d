"""Questions about a formula or a cluster: its strides, its windows, its products. Nothing here changes one."""

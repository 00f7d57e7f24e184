troupe_folder(USES base)

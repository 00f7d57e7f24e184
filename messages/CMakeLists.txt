troupe_folder(USES net)

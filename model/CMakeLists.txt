troupe_folder(USES gpu text)

{
  global: daglane_open_gpu;
  local: *;
};

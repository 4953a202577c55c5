{
  daglane_allocate;
  daglane_free;
  daglane_intercept_throw;
};
